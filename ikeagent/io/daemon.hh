// The process: its tenants, and its control socket's commands.
#pragma once

#include <asio/signal_set.hpp>

#include "io/control_server.hh"
#include "io/tenant.hh"

namespace egw::agent {

class Daemon {
public:
    Daemon(std::filesystem::path file, const Configuration& configuration, host::EnclaveOptions options);

    // Until SIGINT or SIGTERM, and then until the peers have been told, for a second at most.
    void run() { loop_.run(); }

private:
    nlohmann::json answer(const nlohmann::json& request);
    Tenant& tenant_for(const nlohmann::json& request);
    void add_tenants(const Configuration& configuration);
    void reload();
    void remove(const std::string& name);
    void stop();

    asio::io_context loop_{1};
    std::filesystem::path file_;
    host::EnclaveOptions options_;
    std::map<std::string, std::shared_ptr<Tenant>> tenants_;
    ControlServer control_;
    asio::signal_set signals_{loop_, SIGINT, SIGTERM};
    bool stopping_ = false;
};

}  // namespace egw::agent
