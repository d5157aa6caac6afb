// How mlkem-native is built: plain C, with randomness from its caller and SHA-3 from ml_kem.cc.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define MLK_CONFIG_NAMESPACE_PREFIX mlkem
#define MLK_CONFIG_MULTILEVEL_BUILD
#define MLK_CONFIG_NO_RANDOMIZED_API
#define MLK_CONFIG_SERIAL_FIPS202_ONLY
#define MLK_CONFIG_FIPS202_CUSTOM_HEADER "common/ml_kem_config.h"
#define SHAKE128_RATE 168

// The library chooses these names.
// NOLINTBEGIN(readability-identifier-naming, modernize-use-using)
#ifdef __cplusplus
extern "C" {
#endif

// It only ever absorbs a matrix's seed and two indexes, which are public (FIPS 203 4.2.2).
typedef struct {
    uint8_t input[34];
    size_t input_size;
    size_t squeezed;
} mlk_shake128ctx;

void mlk_shake128_init(mlk_shake128ctx* state);
void mlk_shake128_absorb_once(mlk_shake128ctx* state, const uint8_t* input, size_t size);
void mlk_shake128_squeezeblocks(uint8_t* output, size_t blocks, mlk_shake128ctx* state);
void mlk_shake128_release(mlk_shake128ctx* state);
void mlk_shake256(uint8_t* output, size_t output_size, const uint8_t* input, size_t size);
void mlk_sha3_256(uint8_t* output, const uint8_t* input, size_t size);
void mlk_sha3_512(uint8_t* output, const uint8_t* input, size_t size);

#ifdef __cplusplus
}
#endif
// NOLINTEND(readability-identifier-naming, modernize-use-using)
