// How the library stands in front of the C library.
#pragma once

#include <dlfcn.h>

#include <cerrno>

// The C library's own function of a name that this library defines.
#define LIBC(name)                                                                             \
    ([] {                                                                                      \
        static const auto next = reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name)); \
        return next;                                                                           \
    }())

// Marks a function that the program calls in place of the C library's.
#define INTERPOSED extern "C" __attribute__((visibility("default")))

namespace egw::preload {

// As a system call returns it: a count, or an errno with a minus sign.
using CallResult = long;

inline CallResult result_of(long libc_result) {
    return libc_result < 0 ? -errno : libc_result;
}

inline long to_libc(CallResult result) {
    if (result >= 0) return result;
    errno = static_cast<int>(-result);
    return -1;
}

}  // namespace egw::preload
