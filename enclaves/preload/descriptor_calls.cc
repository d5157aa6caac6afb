// The calls that close, copy and control descriptors.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <climits>
#include <cstdarg>
#include <cstdio>

#include "preload/socket.hh"

using namespace egw::preload;

namespace {

// `make_copy` is the kernel's call. `target` is the descriptor that it replaces, or -1.
template <typename MakeCopy>
int duplicate(int descriptor, int target, MakeCopy make_copy) {
    if (descriptor == target || (kind_of(descriptor) == Kind::other && kind_of(target) == Kind::other))
        return make_copy();
    const Locked locked;
    const Kind kind = kind_of(descriptor);
    if (kind == Kind::reserved || kind_of(target) == Kind::reserved) return to_libc(-EBADF);
    const CallResult copy = result_of(make_copy());
    if (kind != Kind::other) return to_libc(add_descriptor(copy, kind, file_of(descriptor)));
    if (copy >= 0) remove_descriptor(target);
    return to_libc(copy);
}

int control(int descriptor, int command, long argument) {
    const auto in_kernel = [&] { return LIBC(fcntl)(descriptor, command, argument); };
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) return duplicate(descriptor, -1, in_kernel);
    if (kind_of(descriptor) != Kind::socket || command == F_GETFD || command == F_SETFD) return in_kernel();
    return with_socket(descriptor, [&](const Locked&, Socket& socket) -> CallResult {
        if (command == F_GETFL) return O_RDWR | (socket.nonblocking ? O_NONBLOCK : 0);
        if (command != F_SETFL || (argument & O_ASYNC) != 0) return -EINVAL;
        socket.nonblocking = (argument & O_NONBLOCK) != 0;
        return 0;
    });
}

int descriptor_in(void* cookie) {
    return static_cast<int>(reinterpret_cast<intptr_t>(cookie));
}

}  // namespace

INTERPOSED int close(int descriptor) {
    if (kind_of(descriptor) == Kind::reserved) return to_libc(-EBADF);
    if (kind_of(descriptor) != Kind::other) {
        const Locked locked;
        remove_descriptor(descriptor);
    }
    return LIBC(close)(descriptor);
}

INTERPOSED int close_range(unsigned first, unsigned last, int flags) noexcept {
    if (first > last || (flags & CLOSE_RANGE_CLOEXEC) != 0) return LIBC(close_range)(first, last, flags);
    if (flags != 0) return to_libc(-EINVAL);
    const Locked locked;
    for (const int descriptor : descriptors_between(first, last)) {
        const auto number = static_cast<unsigned>(descriptor);
        if (first < number && LIBC(close_range)(first, number - 1, 0) != 0) return -1;
        if (kind_of(descriptor) != Kind::reserved) {
            remove_descriptor(descriptor);
            LIBC(close)(descriptor);
        }
        first = number + 1;
    }
    return first <= last ? LIBC(close_range)(first, last, 0) : 0;
}

// Gramine has no close_range.
INTERPOSED void closefrom(int first) noexcept {
    if (close_range(std::max(first, 0), UINT_MAX, 0) == 0) return;
    for (int descriptor = getdtablesize(); descriptor-- > first;) close(descriptor);
}

INTERPOSED int dup(int descriptor) noexcept {
    return duplicate(descriptor, -1, [&] { return LIBC(dup)(descriptor); });
}

INTERPOSED int dup2(int descriptor, int target) noexcept {
    return duplicate(descriptor, target, [&] { return LIBC(dup2)(descriptor, target); });
}

INTERPOSED int dup3(int descriptor, int target, int flags) noexcept {
    return duplicate(descriptor, target, [&] { return LIBC(dup3)(descriptor, target, flags); });
}

INTERPOSED int fcntl(int descriptor, int command, ...) {
    std::va_list list;
    va_start(list, command);
    const long argument = va_arg(list, long);
    va_end(list);
    return control(descriptor, command, argument);
}

INTERPOSED int fcntl64(int descriptor, int command, ...) __attribute__((alias("fcntl")));

INTERPOSED int ioctl(int descriptor, unsigned long request, ...) noexcept {
    std::va_list list;
    va_start(list, request);
    int* const argument = va_arg(list, int*);
    va_end(list);
    if (kind_of(descriptor) != Kind::socket) return LIBC(ioctl)(descriptor, request, argument);
    if (request == FIOCLEX || request == FIONCLEX)
        return control(descriptor, F_SETFD, request == FIOCLEX ? FD_CLOEXEC : 0);
    return with_socket(descriptor, [&](const Locked&, Socket& socket) {
        if (request == FIONBIO) socket.nonblocking = *argument != 0;
        if (request == FIONREAD) *argument = static_cast<int>(socket.unread());
        return request == FIONBIO || request == FIONREAD ? 0 : -ENOTTY;
    });
}

// The C library's streams call the kernel directly, unless they are given functions to call.
INTERPOSED FILE* fdopen(int descriptor, const char* mode) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(fdopen)(descriptor, mode);
    const cookie_io_functions_t calls{
        [](void* cookie, char* data, size_t size) { return read(descriptor_in(cookie), data, size); },
        [](void* cookie, const char* data, size_t size) {
            return std::max<ssize_t>(write(descriptor_in(cookie), data, size), 0);
        },
        [](void*, off64_t*, int) { return static_cast<int>(to_libc(-ESPIPE)); },
        [](void* cookie) { return close(descriptor_in(cookie)); },
    };
    FILE* stream = fopencookie(reinterpret_cast<void*>(intptr_t{descriptor}), mode, calls);
    if (stream != nullptr) stream->_fileno = descriptor;  // for `fileno`
    return stream;
}
