#include "driver/control_server.hh"

#include <sys/socket.h>

#include "limits.hh"

namespace miniclick {

ControlServer::ControlServer(const Options& options, Driver& driver) : driver_(driver) {
    for (const uint16_t port : options.ports) listeners_.emplace_back(port);
    for (const std::string& path : options.unix_sockets) listeners_.emplace_back(path);
}

// A client is not read while it has a command or a reply outstanding, which bounds its buffers.
void ControlServer::watch(std::vector<pollfd>& descriptors) const {
    for (const Client& client : clients_) {
        descriptors.push_back({client.socket.get(), static_cast<short>(client.wants_input ? POLLIN : POLLOUT), 0});
    }
    for (const Listener& listener : listeners_) descriptors.push_back({listener.descriptor(), POLLIN, 0});
}

void ControlServer::serve(std::span<const pollfd> descriptors) {
    auto result = descriptors.begin();
    for (auto client = clients_.begin(); client != clients_.end() && !driver_.router().stopping(); ++result) {
        client = result->revents == 0 || serve_client(*client) ? std::next(client) : clients_.erase(client);
    }
    if (driver_.router().stopping()) return;
    for (const Listener& listener : listeners_) {
        if (result++->revents != 0) accept_client(listener);
    }
}

// One command a turn, so that packets get theirs. False when the connection is done with.
bool ControlServer::serve_client(Client& client) {
    ControlSession& session = client.session;
    if (client.wants_input) {
        char bytes[1 << 16];
        const ssize_t size = recv(client.socket.get(), bytes, sizeof bytes, 0);
        if (size < 0 && errno == EAGAIN) return true;
        if (size > 0) {
            session.receive({bytes, static_cast<size_t>(size)});
        } else {
            session.receive_end();
        }
    }
    client.wants_input = session.unsent().empty() && !session.step() && !session.finished();

    if (const std::string_view reply = session.unsent(); !reply.empty()) {
        const ssize_t size = send(client.socket.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
        // A client may send its commands and leave without reading the replies.
        if (size >= 0 || errno != EAGAIN) session.mark_sent(size >= 0 ? size : reply.size());
    }
    return !session.finished() || !session.unsent().empty();
}

void ControlServer::accept_client(const Listener& listener) {
    const int accepted = accept4(listener.descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0) return;
    Descriptor socket(accepted, "accept");
    if (clients_.size() < limits::control_clients) {
        clients_.push_back({std::move(socket), ControlSession(driver_)});
        return;
    }
    const std::string refusal = "500 More than " + std::to_string(limits::control_clients) + " connections\r\n";
    send(socket.get(), refusal.data(), refusal.size(), MSG_NOSIGNAL);
}

}  // namespace miniclick
