// SOCK_STREAM, with the results and the poll events that Linux gives for TCP.
#pragma once

#include "preload/socket.hh"
#include "sockets/tcp.hh"

namespace egw::preload {

class StreamSocket final : public Socket, private sockets::Observer {
public:
    explicit StreamSocket(int domain, std::unique_ptr<sockets::Tcp> tcp = std::make_unique<sockets::Tcp>());

    int type() const override { return SOCK_STREAM; }
    unsigned events() const override;
    SocketAddress own_address() const override;
    std::optional<SocketAddress> peer_address() const override;
    size_t unread() const override { return tcp_->unread().size(); }
    int take_error() override;

    CallResult bind(uint16_t port) override;
    CallResult connect(const SocketAddress& peer) override;
    CallResult shutdown(bool reading, bool writing) override;
    CallResult send(const msghdr& message, size_t done, const std::optional<SocketAddress>& to) override;
    CallResult receive(msghdr& message, size_t done, int flags) override;
    void after_fork() override {}

    CallResult listen();
    CallResult accept(std::shared_ptr<StreamSocket>& accepted);
    CallResult finish_connecting();  // -EAGAIN until it is over
    void apply_options();

    bool listening() const { return tcp_->listening || idle_listener_; }
    const sockets::Tcp& tcp() const { return *tcp_; }

private:
    void on_change() noexcept override { changed(); }
    void release() override;
    bool connecting() const { return tcp_->peer_port != 0 && !tcp_->connected && tcp_->error == 0; }

    std::unique_ptr<sockets::Tcp> tcp_;
    bool error_taken_ = false;
    bool connect_reported_ = false;
    bool reading_shut_ = false;

    // With IPV6_V6ONLY nobody can call it, so lwIP does not know of it.
    uint16_t idle_port_ = 0;
    bool idle_listener_ = false;
};

}  // namespace egw::preload
