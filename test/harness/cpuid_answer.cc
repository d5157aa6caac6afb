// Prints what SGX SSL's exception handler answers to OpenSSL's CPUID, in ECX of leaf 1, when the host has said that
// the CPU has no feature at all. Simulation never runs that handler, so this links it with our hooks, outside an
// enclave.
#include <sgx_error.h>
#include <sgx_trts_exception.h>

#include <cstdint>
#include <cstdio>

extern "C" {
uint64_t g_cpu_feature_indicator = 0;
sgx_status_t sgx_init_crypto_lib(uint64_t features, uint32_t* cpuid_table);
int sgxssl_exception_handler(sgx_exception_info_t* info);

void* sgx_register_exception_handler(int /*first*/, sgx_exception_handler_t /*handler*/) {
    return nullptr;
}
void OPENSSL_cpuid_setup() {}
sgx_status_t sgx_cpuid(int* /*result*/, int /*leaf*/) {
    return SGX_ERROR_FEATURE_NOT_SUPPORTED;
}
}

namespace {

// The SDK's run-time calls this before any constructor, SGX SSL's among them.
__attribute__((constructor(101))) void start() {
    uint32_t table[8][4] = {};
    sgx_init_crypto_lib(g_cpu_feature_indicator, table[0]);
}

}  // namespace

int main() {
    const uint8_t cpuid[] = {0x0f, 0xa2};
    sgx_exception_info_t fault{};
    fault.exception_vector = SGX_EXCEPTION_VECTOR_UD;
    fault.exception_type = SGX_EXCEPTION_HARDWARE;
    fault.cpu_context.rip = reinterpret_cast<uint64_t>(cpuid);
    fault.cpu_context.rax = 1;
    if (sgxssl_exception_handler(&fault) != EXCEPTION_CONTINUE_EXECUTION) return 1;
    printf("%lu\n", fault.cpu_context.rcx);
}
