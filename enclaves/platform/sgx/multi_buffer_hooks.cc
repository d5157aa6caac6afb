// Functions that the multi-buffer library links against, replaced here so that it runs no illegal instruction.
#include <intel-ipsec-mb.h>

#include "platform/platform.hh"
#include "platform/sgx/copying.hh"

namespace {
uint64_t cpu_features;
}

void egw::platform::assume_cpu_features(uint64_t features) {
    cpu_features = features;
    // Before VAES, the widest registers slowed the whole core.
    const bool widest = (features & IMB_FEATURE_AVX512F) != 0 && (features & IMB_FEATURE_VAES) != 0;
    choose_copy_width(widest ? 64 : (features & IMB_FEATURE_AVX2) != 0 ? 32 : 16);
}

extern "C" {

// CPUID is illegal in an enclave. These two stand in for the only object of the multi-buffer library
// that runs it. A host that lies gets slower code or a crash: every choice computes the same result.
uint64_t cpu_feature_detect() {
    return cpu_features;
}

uint64_t cpu_feature_adjust(uint64_t /*flags*/, uint64_t features) {
    return features;
}

// The library's debug output has nowhere to go.
int __printf_chk(int /*flag*/, const char* /*format*/, ...) {  // NOLINT(bugprone-reserved-identifier)
    return 0;
}
}
