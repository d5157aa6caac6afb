// The calls that send and receive. On a socket of the library's, each is a sendmsg or a recvmsg.
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "preload/socket.hh"

using namespace egw;
using namespace egw::preload;

namespace {

constexpr int send_flags = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_CONFIRM;
constexpr int receive_flags = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_PEEK | MSG_TRUNC | MSG_WAITALL | MSG_CMSG_CLOEXEC;
constexpr size_t file_piece = 64 << 10;

bool is_socket(int descriptor) {
    return kind_of(descriptor) == Kind::socket;
}

CallResult send_message(const Locked& locked, Socket& socket, const msghdr& message, int flags) {
    if ((flags & ~send_flags) != 0 || message.msg_controllen != 0) return -EOPNOTSUPP;
    std::optional<SocketAddress> to;
    if (message.msg_name != nullptr && socket.type() == SOCK_DGRAM) {
        const auto* name = static_cast<const sockaddr*>(message.msg_name);
        if (const CallResult error = socket.parse_address(name, message.msg_namelen, to.emplace())) return error;
        if (const CallResult error = check_destination(locked, *to)) return error;
        if (socket.closed()) return -EBADF;
    }
    const size_t size = total_size(message);
    size_t done = 0;
    const CallResult last = until_done(locked, socket, flags, socket.send_timeout, [&] {
        const CallResult sent = socket.send(message, done, to);
        done += std::max<CallResult>(sent, 0);
        return sent >= 0 && done < size ? -EAGAIN : sent;
    });
    if (done == 0 && last == -EPIPE && (flags & MSG_NOSIGNAL) == 0 && socket.type() == SOCK_STREAM)
        raise(SIGPIPE);  // which is delivered when the lock is free
    return done != 0 ? static_cast<CallResult>(done) : last;
}

CallResult receive_message(const Locked& locked, Socket& socket, msghdr& message, int flags) {
    if ((flags & ~receive_flags) != 0) return (flags & MSG_ERRQUEUE) != 0 ? -EAGAIN : -EINVAL;
    message.msg_controllen = 0;
    message.msg_flags = 0;
    const size_t wanted = (flags & MSG_WAITALL) != 0 && socket.type() == SOCK_STREAM ? total_size(message) : 0;
    size_t done = 0;
    const CallResult last = until_done(locked, socket, flags, socket.receive_timeout, [&] {
        const CallResult received = socket.receive(message, done, flags);
        done += std::max<CallResult>(received, 0);
        return received > 0 && done < wanted ? -EAGAIN : received;
    });
    if (done != 0) send_soon(0);  // the window has opened
    return done != 0 ? static_cast<CallResult>(done) : last;
}

msghdr message_of(const iovec* buffers, size_t count, const void* name = nullptr, socklen_t name_size = 0) {
    return {const_cast<void*>(name), name_size, const_cast<iovec*>(buffers), count, nullptr, 0, 0};
}

// As sendmmsg and recvmmsg return: an error only if the first message has it.
template <typename Move>
int move_messages(mmsghdr* messages, unsigned count, Move move) {
    for (unsigned i = 0; i < count; ++i) {
        const ssize_t size = move(messages[i].msg_hdr, i);
        if (size < 0) return i != 0 ? static_cast<int>(i) : -1;
        messages[i].msg_len = size;
    }
    return static_cast<int>(count);
}

// _FORTIFY_SOURCE's forms of the calls check the buffer first.
size_t checked(size_t size, size_t room) {
    if (size > room) abort();
    return size;
}

}  // namespace

INTERPOSED ssize_t sendmsg(int descriptor, const msghdr* message, int flags) {
    if (!is_socket(descriptor)) return LIBC(sendmsg)(descriptor, message, flags);
    return with_socket(descriptor, [&](const Locked& locked, Socket& socket) {
        return message->msg_iovlen > IOV_MAX ? -EINVAL : send_message(locked, socket, *message, flags);
    });
}

INTERPOSED ssize_t recvmsg(int descriptor, msghdr* message, int flags) {
    if (!is_socket(descriptor)) return LIBC(recvmsg)(descriptor, message, flags);
    return with_socket(descriptor, [&](const Locked& locked, Socket& socket) {
        return message->msg_iovlen > IOV_MAX ? -EINVAL : receive_message(locked, socket, *message, flags);
    });
}

INTERPOSED ssize_t sendto(int descriptor, const void* data, size_t size, int flags, const sockaddr* to,
                          socklen_t to_size) {
    if (!is_socket(descriptor)) return LIBC(sendto)(descriptor, data, size, flags, to, to_size);
    const iovec buffer{const_cast<void*>(data), size};
    const msghdr message = message_of(&buffer, 1, to, to_size);
    return sendmsg(descriptor, &message, flags);
}

INTERPOSED ssize_t recvfrom(int descriptor, void* data, size_t size, int flags, sockaddr* from,
                            socklen_t* from_size) {
    if (!is_socket(descriptor)) return LIBC(recvfrom)(descriptor, data, size, flags, from, from_size);
    const iovec buffer{data, size};
    const bool named = from != nullptr && from_size != nullptr;
    msghdr message = named ? message_of(&buffer, 1, from, *from_size) : message_of(&buffer, 1);
    const ssize_t received = recvmsg(descriptor, &message, flags);
    if (received >= 0 && named) *from_size = message.msg_namelen;
    return received;
}

INTERPOSED ssize_t send(int descriptor, const void* data, size_t size, int flags) {
    return sendto(descriptor, data, size, flags, nullptr, 0);
}

INTERPOSED ssize_t recv(int descriptor, void* data, size_t size, int flags) {
    return recvfrom(descriptor, data, size, flags, nullptr, nullptr);
}

INTERPOSED ssize_t write(int descriptor, const void* data, size_t size) {
    return is_socket(descriptor) ? send(descriptor, data, size, 0) : LIBC(write)(descriptor, data, size);
}

INTERPOSED ssize_t read(int descriptor, void* data, size_t size) {
    return is_socket(descriptor) ? recv(descriptor, data, size, 0) : LIBC(read)(descriptor, data, size);
}

INTERPOSED ssize_t writev(int descriptor, const iovec* buffers, int count) {
    if (!is_socket(descriptor)) return LIBC(writev)(descriptor, buffers, count);
    const msghdr message = message_of(buffers, count);
    return sendmsg(descriptor, &message, 0);
}

INTERPOSED ssize_t readv(int descriptor, const iovec* buffers, int count) {
    if (!is_socket(descriptor)) return LIBC(readv)(descriptor, buffers, count);
    msghdr message = message_of(buffers, count);
    return recvmsg(descriptor, &message, 0);
}

INTERPOSED int sendmmsg(int descriptor, mmsghdr* messages, unsigned count, int flags) {
    if (!is_socket(descriptor)) return LIBC(sendmmsg)(descriptor, messages, count, flags);
    return move_messages(messages, count, [&](msghdr& one, unsigned) { return sendmsg(descriptor, &one, flags); });
}

// As in Linux, the timeout is looked at only after each datagram.
INTERPOSED int recvmmsg(int descriptor, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
    if (!is_socket(descriptor)) return LIBC(recvmmsg)(descriptor, messages, count, flags, timeout);
    const Deadline deadline = deadline_of(timeout);
    return move_messages(messages, count, [&](msghdr& one, unsigned place) {
        const bool enough = place != 0 && ((flags & MSG_WAITFORONE) != 0 || Clock::now() >= deadline);
        return recvmsg(descriptor, &one, (flags & ~MSG_WAITFORONE) | (enough ? MSG_DONTWAIT : 0));
    });
}

INTERPOSED ssize_t sendfile(int descriptor, int file, off_t* offset, size_t size) noexcept {
    if (!is_socket(descriptor)) return LIBC(sendfile)(descriptor, file, offset, size);
    const off_t start = offset != nullptr ? *offset : lseek(file, 0, SEEK_CUR);
    const std::unique_ptr<uint8_t[]> piece(new (std::nothrow) uint8_t[std::min(size, file_piece)]);
    if (start < 0 || piece == nullptr) return to_libc(start < 0 ? -EINVAL : -ENOMEM);
    off_t end = start;
    for (ssize_t taken = 0, sent = 0; sent == taken && size != 0; size -= sent, end += sent) {
        taken = pread(file, piece.get(), std::min(size, file_piece), end);
        sent = taken > 0 ? send(descriptor, piece.get(), taken, 0) : taken;
        if (sent < 0 && end == start) return -1;
        if (sent <= 0) break;
    }
    offset != nullptr ? * offset = end : lseek(file, end, SEEK_SET);
    return end - start;
}

INTERPOSED ssize_t sendfile64(int descriptor, int file, off64_t* offset, size_t size) noexcept {
    return sendfile(descriptor, file, offset, size);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the C library's names
INTERPOSED ssize_t __read_chk(int descriptor, void* data, size_t size, size_t room) {
    return read(descriptor, data, checked(size, room));
}

INTERPOSED ssize_t __recv_chk(int descriptor, void* data, size_t size, size_t room, int flags) {
    return recv(descriptor, data, checked(size, room), flags);
}

INTERPOSED ssize_t __recvfrom_chk(int descriptor, void* data, size_t size, size_t room, int flags, sockaddr* from,
                                  socklen_t* from_size) {
    return recvfrom(descriptor, data, checked(size, room), flags, from, from_size);
}
// NOLINTEND(bugprone-reserved-identifier)
