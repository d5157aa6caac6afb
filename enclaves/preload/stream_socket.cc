#include "preload/stream_socket.hh"

#include <netinet/tcp.h>

#include "preload/lwip.hh"
#include "sockets/interface.hh"

namespace egw::preload {

StreamSocket::StreamSocket(int domain, std::unique_ptr<sockets::Tcp> tcp) : Socket(domain), tcp_(std::move(tcp)) {
    tcp_->observer = this;
    connect_reported_ = tcp_->connected;
}

void StreamSocket::release() {
    if (lingering.l_onoff != 0 && lingering.l_linger == 0 && tcp_->connected) tcp_->fail(ECONNABORTED);
    tcp_ = std::make_unique<sockets::Tcp>();
}

unsigned StreamSocket::events() const {
    if (listening()) return tcp_->readable() ? POLLIN : 0;
    if (tcp_->error != 0) return POLLIN | POLLOUT | POLLRDHUP | POLLHUP | (error_taken_ ? 0 : POLLERR);
    if (!tcp_->connected) return connecting() ? 0 : POLLOUT | POLLHUP;
    const bool read_end = tcp_->peer_finished || reading_shut_;
    return (tcp_->readable() ? POLLIN : 0) | (read_end ? POLLIN | POLLRDHUP : 0) |
           (tcp_->writable() || tcp_->finished ? POLLOUT : 0) | (read_end && tcp_->finished ? POLLHUP : 0);
}

SocketAddress StreamSocket::own_address() const {
    SocketAddress own{bound_address, idle_port_ != 0 ? idle_port_ : tcp_->own_port};
    if (tcp_->peer_port != 0) own.address = sockets::interface_address().value_or(own.address);
    return own;
}

std::optional<SocketAddress> StreamSocket::peer_address() const {
    if (!tcp_->connected || tcp_->error != 0) return std::nullopt;
    return SocketAddress{tcp_->peer, tcp_->peer_port};
}

int StreamSocket::take_error() {
    return tcp_->error == 0 || std::exchange(error_taken_, true) ? 0 : tcp_->error;
}

CallResult StreamSocket::bind(uint16_t port) {
    if (option(IPPROTO_IPV6, IPV6_V6ONLY) == 0 || port == 0) return -tcp_->bind(port, bound_address);
    return std::exchange(idle_port_, port) == 0 ? 0 : -EINVAL;
}

CallResult StreamSocket::listen() {
    idle_listener_ = option(IPPROTO_IPV6, IPV6_V6ONLY) != 0;
    return idle_listener_ ? 0 : -tcp_->listen();
}

CallResult StreamSocket::accept(std::shared_ptr<StreamSocket>& accepted) {
    if (!listening()) return -EINVAL;
    std::unique_ptr<sockets::Tcp> connection = tcp_->accept();
    if (connection == nullptr) return -EAGAIN;
    accepted = std::make_shared<StreamSocket>(domain, std::move(connection));
    accepted->options = options;
    accepted->lingering = lingering;
    accepted->receive_timeout = receive_timeout;
    accepted->send_timeout = send_timeout;
    accepted->apply_options();
    return 0;
}

CallResult StreamSocket::connect(const SocketAddress& peer) {
    if (listening() || connect_reported_) return -EISCONN;
    if (connecting()) return -EALREADY;
    if (tcp_->peer_port != 0) return finish_connecting();
    if (peer.port == 0) return -ECONNREFUSED;
    const uint64_t unsent = sockets::unsent_packets();
    if (const int error = tcp_->connect(peer.address, peer.port)) return error == EINVAL ? -ENETUNREACH : -error;
    if (sockets::unsent_packets() != unsent) tcp_->fail(ENETUNREACH);  // no traffic selector has the peer
    apply_options();
    send_soon(0);
    return tcp_->error != 0 ? finish_connecting() : -EINPROGRESS;
}

// After a failure the socket can connect again.
CallResult StreamSocket::finish_connecting() {
    if (connecting()) return -EAGAIN;
    connect_reported_ = tcp_->connected;
    if (tcp_->connected) return 0;
    const int error = std::exchange(error_taken_, false) ? ECONNABORTED : tcp_->error;
    tcp_ = std::make_unique<sockets::Tcp>();
    tcp_->observer = this;
    return -error;
}

CallResult StreamSocket::shutdown(bool reading, bool writing) {
    if (tcp_->listening && reading) {
        tcp_ = std::make_unique<sockets::Tcp>();
        tcp_->observer = this;
    } else if (!peer_address()) {
        return -ENOTCONN;
    }
    reading_shut_ |= reading && tcp_->connected;
    if (writing) tcp_->finish_sending();
    changed();
    send_soon(0);
    return 0;
}

CallResult StreamSocket::send(const msghdr& message, size_t done, const std::optional<SocketAddress>& /*to*/) {
    if (const int error = done == 0 ? take_error() : 0) return -error;
    if (connecting()) return -EAGAIN;
    if (tcp_->error != 0 || !tcp_->connected || tcp_->finished) return -EPIPE;
    const size_t sent = for_each_buffer(message, done, [&](MutableBytes bytes) { return tcp_->send(bytes); });
    if (sent == 0) return total_size(message) == done ? 0 : -EAGAIN;
    send_soon(sent);
    return static_cast<CallResult>(sent);
}

CallResult StreamSocket::receive(msghdr& message, size_t done, int flags) {
    message.msg_namelen = 0;
    const bool peeking = (flags & MSG_PEEK) != 0;
    Bytes rest = tcp_->unread().from(peeking ? std::min(done, unread()) : 0);
    if (rest.empty()) {
        if (const int error = done == 0 ? take_error() : 0) return -error;
        if (!tcp_->connected && !connecting()) return -ENOTCONN;
        const bool ended = tcp_->error != 0 || tcp_->peer_finished || reading_shut_;
        return ended || total_size(message) == done ? 0 : -EAGAIN;
    }
    const size_t size = for_each_buffer(message, done, [&](MutableBytes room) {
        const Bytes part = rest.first(std::min(room.size(), rest.size()));
        if ((flags & MSG_TRUNC) == 0) room.set(0, part);
        rest = rest.from(part.size());
        return part.size();
    });
    if (!peeking) tcp_->consume(size);
    return static_cast<CallResult>(size);
}

void StreamSocket::apply_options() {
    if (tcp_->pcb == nullptr || tcp_->listening) return;
    const int idle = option(IPPROTO_TCP, TCP_KEEPIDLE, default_keepalive_idle);
    set_keepalive(*tcp_->pcb, option(SOL_SOCKET, SO_KEEPALIVE) != 0, idle,
                  option(IPPROTO_TCP, TCP_KEEPINTVL, default_keepalive_interval),
                  option(IPPROTO_TCP, TCP_KEEPCNT, default_keepalive_count));
}

}  // namespace egw::preload
