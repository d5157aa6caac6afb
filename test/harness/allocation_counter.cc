// For LD_PRELOAD: counts the process's heap allocations, and prints the number when it exits.
#include <atomic>
#include <cstdio>

namespace {

std::atomic<unsigned long> allocations;

__attribute__((destructor)) void report() {
    fprintf(stderr, "allocations: %lu\n", allocations.load());
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" void* __libc_malloc(size_t size);
// NOLINTEND(bugprone-reserved-identifier)

extern "C" void* malloc(size_t size) {
    ++allocations;
    return __libc_malloc(size);
}
