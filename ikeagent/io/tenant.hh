// One tenant's share of the event loop: its EnclaveIKE, its state machines, and its connection to the router.
#pragma once

#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>
#include <nlohmann/json.hpp>

#include "host/json_writer.hh"
#include "io/disconnected.hh"
#include "io/router.hh"

namespace egw::agent {

// If its enclave is lost, it starts again with an empty one, which waits to be provisioned.
class Tenant : public std::enable_shared_from_this<Tenant> {
public:
    Tenant(asio::io_context& loop, std::string name, TenantConfiguration configured, host::EnclaveOptions options,
           TenantSettings settings, GatewayRole role);

    // These throw what goes wrong. The settings take effect if the message brings a policy that is accepted.
    // A record that has none takes those of its dry run.
    Buffer provision(Bytes message, std::optional<TenantSettings> settings);
    Buffer signed_status(const Digest& nonce, bool with_tunnels);
    void rekey(const std::string& tunnel, bool ike_sa);
    void connect(const std::string& tunnel, bool wanted);
    void write_status(host::JsonWriter& json, const std::optional<std::string>& only_tunnel);
    std::vector<std::string> down_tunnels() const;
    void probe(const std::string& tunnel);
    nlohmann::json trace(const std::string& tunnel, uint64_t from);  // its lines from that number on
    void check_addresses();
    void change_role(GatewayRole role, const KnownPeers& known_peers);
    void write_peers(host::JsonWriter& json) const;

    // For a new configuration that keeps the enclave. The first throws if the tenant is over the new quotas.
    void check_quotas(const TenantConfiguration& configured) const;
    void reconfigure(const TenantConfiguration& configured);

    void forget_disconnected() { disconnected_.clear(); }
    void destroy_enclave() { enclave_->destroy(); }

    // Calls back, later, once the peers have been told, or have stopped answering.
    void stop(std::function<void()> stopped);

    const TenantConfiguration& configured() const { return configuration_; }
    bool attached() const { return router_ != nullptr; }
    const std::string& router_error() const { return router_error_; }
    bool provisioned() const { return provisioned_; }
    bool stopping() const { return exit_by_ != never; }

private:
    struct DryRun {
        Buffer record;
        std::optional<TenantSettings> settings;
    };

    void load_enclave();
    std::vector<Action> configure();
    template <typename Work>
    auto with_enclave(Work work);
    template <typename Work>
    auto later(Work work);

    void attach();
    void detach(const std::string& why);
    void read_router();
    void perform(const std::vector<Action>& actions);
    template <typename Work>
    void with_router(Work work);
    void call_peers();
    void maintain_chains();
    void advance();
    void schedule();
    void log(LogMessage::Level level, const std::string& text) const;

    asio::io_context& loop_;
    const std::string name_;
    TenantConfiguration configuration_;
    host::EnclaveOptions options_;
    TenantSettings settings_;
    GatewayRole role_;
    std::optional<KnownPeers> peers_to_call_;  // once it has a policy and a router
    DryRun dry_run_;                           // the last, until a policy comes
    DisconnectedTunnels disconnected_;
    std::unique_ptr<host::IkeEnclave> enclave_;
    std::unique_ptr<Agent> agent_;
    std::unique_ptr<Router> router_;
    Chains chains_;
    asio::steady_timer timer_{loop_};
    std::function<void()> stopped_;
    Time armed_for_ = never;
    Time attach_at_ = never;  // from when it is provisioned
    Time exit_by_ = never;
    bool provisioned_ = false;
    bool settings_are_new_ = false;
    bool attached_once_ = false;
    std::string router_error_;
    RateLimit refusals_{10, timing::repeated_message};
};

}  // namespace egw::agent
