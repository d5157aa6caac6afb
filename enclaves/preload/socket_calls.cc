// The calls that make, name and connect sockets.
#include "preload/datagram_socket.hh"
#include "preload/stream_socket.hh"
#include "sockets/interface.hh"

using namespace egw;
using namespace egw::preload;

namespace {

StreamSocket* as_stream(Socket& socket) {
    return socket.type() == SOCK_STREAM ? static_cast<StreamSocket*>(&socket) : nullptr;
}

CallResult add_socket(std::shared_ptr<Socket> socket, int flags) {
    socket->nonblocking = (flags & SOCK_NONBLOCK) != 0;
    return add_socket_descriptor(std::move(socket), (flags & SOCK_CLOEXEC) != 0);
}

CallResult make_socket(int domain, int type, int protocol) try {
    if (domain != AF_INET && domain != AF_INET6) return -EAFNOSUPPORT;
    const Locked locked;
    sockets::start_stack();
    const int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (kind == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP))
        return add_socket(std::make_shared<StreamSocket>(domain), type);
    if (kind == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP))
        return add_socket(std::make_shared<DatagramSocket>(domain), type);
    return -EPROTONOSUPPORT;
} catch (const std::bad_alloc&) {
    return -ENOMEM;
}

}  // namespace

// AF_UNIX and AF_NETLINK reach no network.
INTERPOSED int socket(int domain, int type, int protocol) noexcept {
    if (domain == AF_UNIX || domain == AF_NETLINK) return LIBC(socket)(domain, type, protocol);
    return to_libc(make_socket(domain, type, protocol));
}

// A socket that is bound to 127.0.0.1 must not be reachable through the tunnel. Before the process has an address,
// any other may yet be its own, and to ask would take the tunnel from the worker that it is about to fork.
INTERPOSED int bind(int descriptor, const sockaddr* address, socklen_t size) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(bind)(descriptor, address, size);
    return with_socket(descriptor, [&](const Locked&, Socket& socket) -> CallResult {
        SocketAddress own;
        if (const CallResult error = socket.parse_address(address, size, own))
            return error == -ENETUNREACH ? -EADDRNOTAVAIL : error;
        const std::optional<Address> present = sockets::interface_address();
        const bool any = own.address == SocketAddress().address;
        if (!any && !(present ? *present == own.address : is_unicast(own.address))) return -EADDRNOTAVAIL;
        if (socket.own_address().port == 0) socket.bound_address = own.address;
        return socket.bind(own.port);
    });
}

INTERPOSED int listen(int descriptor, int backlog) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(listen)(descriptor, backlog);
    return with_socket(descriptor, [](const Locked&, Socket& socket) {
        return as_stream(socket) != nullptr ? as_stream(socket)->listen() : -EOPNOTSUPP;
    });
}

INTERPOSED int accept4(int descriptor, sockaddr* address, socklen_t* size, int flags) {
    if (kind_of(descriptor) != Kind::socket) return LIBC(accept4)(descriptor, address, size, flags);
    return with_socket(descriptor, [&](const Locked& locked, Socket& socket) -> CallResult {
        StreamSocket* listener = as_stream(socket);
        if (listener == nullptr) return -EOPNOTSUPP;
        std::shared_ptr<StreamSocket> accepted;
        const auto attempt = [&] { return listener->accept(accepted); };
        if (const CallResult error = until_done(locked, socket, 0, socket.receive_timeout, attempt)) return error;
        socket.write_address({accepted->tcp().peer, accepted->tcp().peer_port}, address, size);
        return add_socket(std::move(accepted), flags);
    });
}

INTERPOSED int accept(int descriptor, sockaddr* address, socklen_t* size) {
    return accept4(descriptor, address, size, 0);
}

INTERPOSED int connect(int descriptor, const sockaddr* address, socklen_t size) {
    if (kind_of(descriptor) != Kind::socket) return LIBC(connect)(descriptor, address, size);
    return with_socket(descriptor, [&](const Locked& locked, Socket& socket) -> CallResult {
        StreamSocket* stream = as_stream(socket);
        if (stream == nullptr && address != nullptr && size >= sizeof(sa_family_t) &&
            address->sa_family == AF_UNSPEC)
            return socket.connect({});
        SocketAddress peer;
        if (const CallResult error = socket.parse_address(address, size, peer)) return error;
        if (const CallResult error = check_destination(locked, peer)) return error;
        if (socket.closed()) return -EBADF;
        const CallResult begun = socket.connect(peer);
        if (socket.nonblocking || stream == nullptr || (begun != -EINPROGRESS && begun != -EALREADY)) return begun;
        const CallResult ended =
            until_done(locked, socket, 0, socket.send_timeout, [&] { return stream->finish_connecting(); });
        return ended == -EAGAIN ? -EINPROGRESS : ended;
    });
}

INTERPOSED int shutdown(int descriptor, int how) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(shutdown)(descriptor, how);
    return with_socket(descriptor, [&](const Locked&, Socket& socket) {
        return how < SHUT_RD || how > SHUT_RDWR ? -EINVAL : socket.shutdown(how != SHUT_WR, how != SHUT_RD);
    });
}

INTERPOSED int getsockname(int descriptor, sockaddr* address, socklen_t* size) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(getsockname)(descriptor, address, size);
    return with_socket(descriptor, [&](const Locked&, Socket& socket) {
        socket.write_address(socket.own_address(), address, size);
        return 0;
    });
}

INTERPOSED int getpeername(int descriptor, sockaddr* address, socklen_t* size) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(getpeername)(descriptor, address, size);
    return with_socket(descriptor, [&](const Locked&, Socket& socket) {
        const std::optional<SocketAddress> peer = socket.peer_address();
        if (peer) socket.write_address(*peer, address, size);
        return peer ? 0 : -ENOTCONN;
    });
}
