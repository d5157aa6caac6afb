// SOCK_DGRAM, with the results that Linux gives for UDP.
#pragma once

#include "preload/lwip.hh"
#include "preload/socket.hh"

namespace egw::preload {

class DatagramSocket final : public Socket, private sockets::Observer {
public:
    using Socket::Socket;

    int type() const override { return SOCK_DGRAM; }
    unsigned events() const override;
    SocketAddress own_address() const override;
    std::optional<SocketAddress> peer_address() const override { return peer_; }
    size_t unread() const override { return udp_->first() != nullptr ? udp_->first()->payload.size() : 0; }

    CallResult bind(uint16_t port) override;
    CallResult connect(const SocketAddress& peer) override;
    CallResult shutdown(bool reading, bool writing) override;
    CallResult send(const msghdr& message, size_t done, const std::optional<SocketAddress>& to) override;
    CallResult receive(msghdr& message, size_t done, int flags) override;
    void after_fork() override;

private:
    void on_change() noexcept override { changed(); }
    std::unique_ptr<Udp> new_udp() { return std::make_unique<Udp>(static_cast<Observer&>(*this)); }
    void release() override { udp_ = new_udp(); }

    std::unique_ptr<Udp> udp_ = new_udp();
    std::optional<SocketAddress> peer_;
    uint16_t idle_port_ = 0;  // with IPV6_V6ONLY nothing can reach it, so lwIP does not know of it
    bool reading_shut_ = false;
    bool writing_shut_ = false;
};

}  // namespace egw::preload
