// Moves bytes between ControlSocket's clients and their sessions, without ever blocking. It belongs to the
// process, so connections outlive a hot-swap.
#pragma once

#include <poll.h>

#include <list>
#include <span>

#include "driver/control_session.hh"
#include "driver/listener.hh"

namespace miniclick {

class ControlServer {
public:
    ControlServer(const Options& options, Driver& driver);

    bool listening() const { return !listeners_.empty(); }

    // Appends what to wait for. `serve` takes the same entries back, with their results.
    void watch(std::vector<pollfd>& descriptors) const;
    void serve(std::span<const pollfd> descriptors);

private:
    struct Client {
        Descriptor socket;
        ControlSession session;
        bool wants_input = false;
    };

    static bool serve_client(Client& client);
    void accept_client(const Listener& listener);

    Driver& driver_;
    std::list<Listener> listeners_;
    std::list<Client> clients_;
};

}  // namespace miniclick
