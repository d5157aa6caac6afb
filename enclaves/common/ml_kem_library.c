// mlkem-native, compiled once for each parameter set. The first time also has what the two share.
#define MLK_CONFIG_FILE "common/ml_kem_config.h"

#define MLK_CONFIG_PARAMETER_SET 768
#define MLK_CONFIG_MULTILEVEL_WITH_SHARED
#define MLK_CONFIG_MONOBUILD_KEEP_SHARED_HEADERS
#include <mlkem/mlkem_native_bcm.c>
#undef MLK_CONFIG_PARAMETER_SET
#undef MLK_CONFIG_MULTILEVEL_WITH_SHARED
#undef MLK_CONFIG_MONOBUILD_KEEP_SHARED_HEADERS

#define MLK_CONFIG_PARAMETER_SET 1024
#define MLK_CONFIG_MULTILEVEL_NO_SHARED
#include <mlkem/mlkem_native_bcm.c>
