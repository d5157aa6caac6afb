// The start and the end of the process, and the calls by which it could get around the library.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "preload/tunnel.hh"
#include "preload/waiting.hh"

using namespace egw::preload;

namespace {

// glibc gives a constructor the program's arguments.
__attribute__((constructor)) void start_process(int count, char** arguments) {
    tunnel::configure(count, arguments);
    prepare_for_fork();
}

// The kernel goes on sending for a process that has ended, and here nobody would.
__attribute__((destructor)) void end_process() {
    if (tunnel::is_own()) fcloseall();  // which in glibc flushes the streams as `exit` is about to
    end_tunnel();
}

}  // namespace

INTERPOSED void _exit(int status) {
    end_tunnel();
    LIBC(_exit)(status);
    __builtin_unreachable();
}

INTERPOSED void _Exit(int status) noexcept {
    _exit(status);
}

// Its child would share the library's memory, and close its parent's sockets.
INTERPOSED pid_t vfork() noexcept {
    return fork();
}

INTERPOSED long syscall(long number, ...) noexcept {
    std::va_list list;
    va_start(list, number);
    long given[6];
    for (long& one : given) one = va_arg(list, long);
    va_end(list);
    const auto [first, second, third, fourth, fifth, sixth] = given;
    switch (number) {
        case SYS_socket:
            return socket(static_cast<int>(first), static_cast<int>(second), static_cast<int>(third));
        case SYS_close:
            if (kind_of(static_cast<int>(first)) == Kind::other) break;
            return close(static_cast<int>(first));
        case SYS_close_range:
            return close_range(first, second, static_cast<int>(third));
        case SYS_io_uring_setup:
            return to_libc(-ENOSYS);
        default:
            break;
    }
    return LIBC(syscall)(number, first, second, third, fourth, fifth, sixth);
}
