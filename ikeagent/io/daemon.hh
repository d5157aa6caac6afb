// The event loop around the state machines.
#pragma once

#include <asio/io_context.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>

#include "io/control_server.hh"
#include "io/router.hh"

namespace egw::agent {

class Daemon {
public:
    Daemon(Configuration configuration, host::EnclaveOptions options);

    // Until SIGINT or SIGTERM, and then until the peers have been told, for a second at most.
    void run() { loop_.run(); }

private:
    nlohmann::json answer(const nlohmann::json& request);
    nlohmann::json status();

    void attach();
    void detach(const std::string& why);
    void read_router();
    void perform(const std::vector<Action>& actions);
    template <typename Work>
    void with_router(Work work);
    void schedule();
    void stop();

    asio::io_context loop_{1};
    Configuration configuration_;
    host::IkeEnclave enclave_;
    Agent agent_;
    std::unique_ptr<Router> router_;
    ControlServer control_;
    asio::steady_timer timer_{loop_};
    asio::signal_set signals_{loop_, SIGINT, SIGTERM};
    Time armed_for_ = never;
    Time attach_at_ = never;  // from when it is provisioned
    Time exit_at_ = never;
    bool provisioned_ = false;
    bool attached_once_ = false;
    std::string last_trouble_;
    RateLimit refusals_{10, timing::same_note};
};

}  // namespace egw::agent
