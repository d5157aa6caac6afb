// The platform of the `soft` backend: an ordinary shared object, which protects nothing.
#include "platform/platform.hh"

#include <sys/random.h>

// The linker marks both ends of this image.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" __attribute__((visibility("hidden"))) const uint8_t __ehdr_start[], _end[];
// NOLINTEND(bugprone-reserved-identifier)

namespace egw::platform {
namespace {

void copy(void* to, const void* from, size_t size) {
#ifdef __SANITIZE_THREAD__
    // The host may race with this copy alone, and the sanitizer does not look into assembly.
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
#else
    asm("" : "+r"(size));  // where the compiler can bound it, it copies in line, which is slower
    memcpy(to, from, size);
#endif
}

}  // namespace

// Heap and stack are the process's, so only the image counts as the enclave.
bool is_host_memory(const void* start, size_t size) {
    const auto first = reinterpret_cast<uintptr_t>(start);
    const uintptr_t end = first + size;
    return first != 0 && end >= first &&
           (end <= reinterpret_cast<uintptr_t>(__ehdr_start) || first >= reinterpret_cast<uintptr_t>(_end));
}

void spin() {
    __builtin_ia32_pause();
}

void copy_from_host(void* to, const void* host, size_t size) {
    copy(to, host, size);
    asm volatile("" ::: "memory");  // later reads must use the copy
}

void copy_to_host(void* host, const void* from, size_t size) {
    copy(host, from, size);
}

bool fill_random(MutableBytes bytes) {
    return getentropy(bytes.data(), bytes.size()) == 0;
}

void wipe(void* start, size_t size) {
    explicit_bzero(start, size);
}

uint64_t peak_heap() {
    return 0;
}

void assume_cpu_features(uint64_t /*features*/) {}  // here the library can run CPUID

}  // namespace egw::platform
