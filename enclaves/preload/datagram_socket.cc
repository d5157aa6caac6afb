#include "preload/datagram_socket.hh"

#include "sockets/interface.hh"

namespace egw::preload {

unsigned DatagramSocket::events() const {
    return POLLOUT | (udp_->first() != nullptr ? POLLIN : 0) | (reading_shut_ ? POLLIN | POLLRDHUP : 0);
}

SocketAddress DatagramSocket::own_address() const {
    SocketAddress own{bound_address, idle_port_ != 0 ? idle_port_ : udp_->own_port()};
    if (peer_) own.address = sockets::interface_address().value_or(own.address);
    return own;
}

CallResult DatagramSocket::bind(uint16_t port) {
    if (option(IPPROTO_IPV6, IPV6_V6ONLY) == 0 || port == 0) return -udp_->bind(port, bound_address);
    return std::exchange(idle_port_, port) == 0 ? 0 : -EINVAL;
}

CallResult DatagramSocket::connect(const SocketAddress& peer) {
    peer_ = peer.port != 0 ? std::optional(peer) : std::nullopt;
    return -udp_->connect(peer.address, peer.port);
}

CallResult DatagramSocket::shutdown(bool reading, bool writing) {
    reading_shut_ |= reading;
    writing_shut_ |= writing;
    changed();
    return peer_ ? 0 : -ENOTCONN;
}

CallResult DatagramSocket::send(const msghdr& message, size_t /*done*/, const std::optional<SocketAddress>& to) {
    const std::optional<SocketAddress> destination = to ? to : peer_;
    if (!destination) return -EDESTADDRREQ;
    if (destination->port == 0) return -EINVAL;
    if (writing_shut_) return -EPIPE;
    if (total_size(message) > largest_datagram) return -EMSGSIZE;
    Buffer payload;
    for_each_buffer(message, 0, [&](MutableBytes bytes) {
        payload.insert(payload.end(), bytes.begin(), bytes.end());
        return bytes.size();
    });
    if (const int error = udp_->send(payload, destination->address, destination->port)) return -error;
    send_soon(payload.size() + limits::esp_growth);
    return static_cast<CallResult>(payload.size());
}

CallResult DatagramSocket::receive(msghdr& message, size_t /*done*/, int flags) {
    const Udp::Datagram* datagram = udp_->first();
    if (datagram == nullptr) return reading_shut_ ? 0 : -EAGAIN;
    Bytes rest(datagram->payload);
    const size_t copied = for_each_buffer(message, 0, [&](MutableBytes room) {
        const Bytes part = rest.first(std::min(room.size(), rest.size()));
        if (!part.empty()) room.set(0, part);
        rest = rest.from(part.size());
        return part.size();
    });
    write_address({datagram->source, datagram->port}, message.msg_name, &message.msg_namelen);
    message.msg_flags = rest.empty() ? 0 : MSG_TRUNC;
    const size_t size = (flags & MSG_TRUNC) != 0 ? datagram->payload.size() : copied;
    if ((flags & MSG_PEEK) == 0) udp_->pop();
    return static_cast<CallResult>(size);
}

// What had come is the parent's to read.
void DatagramSocket::after_fork() {
    while (udp_->first() != nullptr) udp_->pop();
}

}  // namespace egw::preload
