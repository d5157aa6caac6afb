// The process: its tenants, and its control socket's commands.
#pragma once

#include <asio/signal_set.hpp>

#include "io/control_server.hh"
#include "io/tenant.hh"

namespace egw::agent {

class Daemon {
public:
    Daemon(std::filesystem::path file, const Configuration& configuration, host::EnclaveOptions options,
           GatewayRole role);

    // Until SIGINT or SIGTERM, and then until the peers have been told.
    void run() { loop_.run(); }

private:
    using Tenants = std::map<std::string, std::shared_ptr<Tenant>>;

    std::string status(const nlohmann::json& request);
    std::string answer(const nlohmann::json& request);
    Tenant& tenant_for(const nlohmann::json& request);
    std::string peers() const;
    void change_role(const nlohmann::json& request);
    void prepare(const Configuration& configuration);
    void reload(const Configuration& configuration);
    void remove(const std::string& name);
    void stop();

    asio::io_context loop_{1};
    std::filesystem::path file_;
    host::EnclaveOptions options_;
    GatewayRole role_;
    Tenants tenants_;
    Tenants prepared_;  // for the next reload
    ControlServer control_;
    asio::signal_set signals_{loop_, SIGINT, SIGTERM};
    bool stopping_ = false;
};

}  // namespace egw::agent
