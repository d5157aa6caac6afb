// Heap objects that start on a cache line. The SDK's C++ library has no aligned `new`.
#pragma once

#include <cstdlib>
#include <new>

namespace egw {

constexpr size_t cache_line = 64;

struct alignas(cache_line) CacheAligned {
    static void* operator new(size_t size) {
        void* memory = nullptr;
        if (posix_memalign(&memory, cache_line, size) != 0) throw std::bad_alloc();
        return memory;
    }
    static void operator delete(void* memory) { free(memory); }
};

}  // namespace egw
