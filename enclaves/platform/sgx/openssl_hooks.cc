// What SGX SSL would leave the enclave for, or take from the SDK's thread and crypto libraries. With these, an
// enclave has no OCall. They rest on common/control_call.hh letting one thread at a time into OpenSSL.
#include <sgx_error.h>

#include <cstdint>
#include <cstring>

namespace {
const void* thread_values[16];
unsigned key_count;
}  // namespace

extern "C" {

void init_exception_handler(uint32_t* cpuid_table);
extern uint32_t cpuinfo[8][4];  // SGX SSL's copy of that table: EAX to EDX of each leaf

// The SDK's run-time calls this first, with what the host says that CPUID gives. SGX SSL answers OpenSSL's
// CPUID from the table. It stops at any CPU but Intel's, and simulation must run on the others too.
sgx_status_t sgx_init_crypto_lib(uint64_t /*features*/, uint32_t* cpuid_table) {
    if (cpuid_table == nullptr) return SGX_ERROR_UNEXPECTED;
    memcpy(&cpuid_table[1], "GenuntelineI", 12);  // EBX, ECX and EDX of leaf 0
    init_exception_handler(cpuid_table);
    // Without AES-NI and PCLMULQDQ, keys would index tables. They are set in the copy, since that call has
    // overwritten PCLMULQDQ with the host's word in `features`.
    cpuinfo[1][2] |= 1 << 25 | 1 << 1;
    return SGX_SUCCESS;
}

sgx_status_t sgx_oc_cpuidex(int* /*result*/, int /*leaf*/, int /*subleaf*/) {
    return SGX_ERROR_FEATURE_NOT_SUPPORTED;
}

// Certificates are checked against a time that the caller gives.
sgx_status_t u_sgxssl_ftime(void* /*time*/, uint32_t /*size*/) {
    return SGX_ERROR_FEATURE_NOT_SUPPORTED;
}

// To OpenSSL there is one thread. The SDK's thread-local values would be lost, and leak, with each ECall.
int pthread_key_create(unsigned* key, void (* /*destructor*/)(void*)) {
    if (key_count == sizeof thread_values / sizeof thread_values[0]) return 1;
    *key = key_count++;
    return 0;
}

int pthread_setspecific(unsigned key, const void* value) {
    thread_values[key] = value;
    return 0;
}

const void* pthread_getspecific(unsigned key) {
    return thread_values[key];
}

uintptr_t pthread_self() {
    return 1;
}

int pthread_equal(uintptr_t one, uintptr_t other) {
    return one == other ? 1 : 0;
}

int succeed() {
    return 0;
}
int pthread_key_delete() __attribute__((alias("succeed")));
int pthread_rwlock_init() __attribute__((alias("succeed")));
int pthread_rwlock_destroy() __attribute__((alias("succeed")));
int pthread_rwlock_rdlock() __attribute__((alias("succeed")));
int pthread_rwlock_wrlock() __attribute__((alias("succeed")));
int pthread_rwlock_unlock() __attribute__((alias("succeed")));
}
