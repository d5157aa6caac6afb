// Functions that the multi-buffer library and the SDK's run-time link against, replaced here so that
// the enclave holds one crypto library, no illegal instruction and no OCall.
#include <sgx_tcrypto.h>

#include "platform/platform.hh"

namespace {
uint64_t cpu_features;
}

void egw::platform::assume_cpu_features(uint64_t features) {
    cpu_features = features;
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

// The SDK's own crypto library is left out. Its run-time would start it, and its simulation would
// use it for reports and sealing keys, for which this enclave never asks.
sgx_status_t sgx_init_crypto_lib(uint64_t /*features*/, uint32_t* /*cpuid_table*/) {
    return SGX_SUCCESS;
}

sgx_status_t sgx_rijndael128_cmac_msg(const sgx_cmac_128bit_key_t* /*key*/, const uint8_t* /*message*/,
                                      uint32_t /*size*/, sgx_cmac_128bit_tag_t* /*tag*/) {
    return SGX_ERROR_FEATURE_NOT_SUPPORTED;
}
}
