// The whole of IKEv2's behaviour, with no I/O: datagrams, events and the time go in; actions and the next
// deadline come out. It calls the enclave, which must have been provisioned and paired.
#pragma once

#include <list>
#include <set>

#include "machine/clients.hh"
#include "machine/tunnel_queue.hh"

namespace egw::agent {

class Agent {
public:
    Agent(host::IkeEnclave& enclave, const Settings& settings, uint32_t seed, FindRoute find_route = nullptr,
          GatewayRole role = GatewayRole::active);

    // Each returns what is to be done.

    // At first, and whenever the enclave has taken a new policy.
    std::vector<Action> configure(Instant now, const TenantSettings& settings);

    // Whenever the router has been reached, with the Child SAs that it has. Nothing starts before the first time.
    // If it may have missed SaCommands, they are repeated.
    std::vector<Action> attach(Instant now, const std::vector<InstalledChild>& installed,
                               bool commands_lost = true);
    std::vector<Action> receive(Instant now, const Datagram& datagram);
    std::vector<Action> handle(Instant now, const SaEvent& event);
    std::vector<Action> advance(Instant now);
    std::vector<Action> stop(Instant now);  // deletes every SA, a few at a time, and lets no peer begin another
    std::vector<Action> change_role(Instant now, GatewayRole role);
    std::vector<Action> call_peers(Instant now, const KnownPeers& known_peers);  // of the tunnels that are down

    // These four throw std::invalid_argument.
    std::vector<Action> rekey(Instant now, const std::string& tunnel, bool ike_sa);
    std::vector<Action> connect(Instant now, const std::string& tunnel, bool wanted);
    std::vector<Action> probe(Instant now, const std::string& tunnel);
    std::vector<Action> check_addresses(Instant now);  // after the kernel's have changed
    Tunnel& named(const std::string& tunnel) const;

    const Traces::Trace& trace(Time now, const std::string& tunnel) {
        return context_.traces.follow(now, named(tunnel).settings());
    }
    void log_messages(bool wanted) { context_.logs_messages = wanted; }
    void set_most_clients(size_t most) { context_.settings.most_clients = most; }

    Time deadline() const;
    bool idle() const;                                     // there is no IKE SA, whole or half open
    Time last_progress() const { return last_progress_; }  // of stopping

    const std::list<Tunnel>& tunnels() const { return tunnels_; }
    const Endpoints& endpoints() const { return endpoints_; }
    const Clients& clients() const { return clients_; }
    const HalfOpenTable& half_open_table() const { return half_open_table_; }

private:
    template <typename Work>
    std::vector<Action> collect_actions(Instant now, Work work);
    template <typename Work>
    void on_tunnel(Tunnel& tunnel, Work work);
    template <typename Visit>
    void for_tunnels_of(const Address& peer, Visit visit);

    template <typename Visit>
    void with_backups(const std::string& name, Visit visit);

    void dispatch(const ike::Header& header, const Datagram& datagram);
    void receive_from_endpoint(const Datagram& datagram);
    void accept(const ike::Header& header, const Datagram& datagram);
    void authenticate(HalfOpen& half_open, const ike::Header& header, const Datagram& datagram);
    void log_failure(const Address& peer, const std::string& tunnel, const ike::Failure& failure);
    void answer_unknown_sa(const ike::Header& header, const Datagram& datagram, ike::NotifyType error);
    void handle_unknown_spi(const SaEvent& event);
    void replace_other_agents_sas(const Address& source);
    void handle_invalid_spi(const ike::Header& header, const Datagram& datagram);
    void log_unknown_peer(const std::string& text);
    void choose_sender(Tunnel& tunnel);
    void run_queues();

    Context context_;
    ExpiringSas expiring_sas_{context_};
    HalfOpenTable half_open_table_{context_};
    Endpoints endpoints_{context_, expiring_sas_};
    Clients clients_{context_, expiring_sas_};
    std::list<Tunnel> tunnels_;
    std::list<Tunnel> removed_;  // until their peers have been told
    std::unordered_map<std::string_view, Tunnel*> by_name_;
    std::multimap<Address, Tunnel*> by_peer_;
    std::set<std::pair<Time, Tunnel*>> schedule_;
    std::unordered_map<Tunnel*, Time> scheduled_;
    std::unordered_map<std::string, std::vector<Tunnel*>> backups_;  // by the tunnel that they back up
    TunnelQueue start_queue_{timing::starting, &Tunnel::negotiating};
    TunnelQueue stop_queue_{timing::stopping, &Tunnel::has_sessions};
    bool attached_ = false;
    bool stopping_ = false;
    Time last_progress_{};

    std::set<Address> unknown_spi_sources_;
    RateLimit unknown_spi_reviews_{1, 1s};

    RateLimit unknown_sa_answers_{timing::unprotected_answers, 1s};
    RateLimit unknown_peer_messages_{10, timing::repeated_message};
};

}  // namespace egw::agent
