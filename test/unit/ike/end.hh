// One gateway in memory: both enclaves, real, and the agent's state machines.
#pragma once

#include "machine/agent.hh"
#include "tenant.hh"

namespace egw::test {

using namespace std::chrono_literals;

// End 1 is 192.0.2.1 with 10.1.0.0/16, and end 2 likewise. Each has one tunnel, to the other.
struct Plan {
    explicit Plan(int number);

    Plan& subnets(const char* local, const char* remote);
    Plan& ike(const char* spelling);
    Plan& esp(const char* spelling);
    Plan& start(agent::Start when);

    // With endpoints vm1 at 10.N.0.11, vm2 at 10.N.0.12, and so on.
    Plan& protect(Action action, int endpoints = 2);
    agent::TenantSettings tenant_settings() const;

    // A further tunnel to the other end, which terminates. A backup has the first tunnel's subnets and path.
    Plan& also(const std::string& name, const char* local, const char* remote, agent::Start when);
    Plan& backup();

    ike::TunnelSection policy() const;

    Address address;
    ike::TunnelRules rules;
    agent::TunnelSettings settings;
    std::string shared_key;
    std::vector<std::vector<Buffer>> authorities;
    ike::EndpointSection paths;
    bool feature_sections = true;  // in its policy
    std::vector<ike::RouteBasedRules> route_based;
    uint32_t inside_mtu = 1500;
    bool in_pair = false;
    std::string ppk;
    std::string ppk_id = "first";
    std::vector<std::pair<ike::TunnelRules, agent::TunnelSettings>> others;
};

void pair(host::IkeEnclave& ike, host::EspEnclave& esp);

// An endpoint, as EnclaveEndpoint and its VM would serve it.
struct Vm {
    Buffer answer(Bytes message);

    std::unique_ptr<Gateway> esp = std::make_unique<Gateway>();
    bool reachable = true;
    std::vector<Buffer> heard;  // whether reachable or not
};

class End {
public:
    explicit End(Plan its);

    // Carries out what is meant for the router, and returns what is meant for the network.
    std::vector<agent::Datagram> perform(const std::vector<agent::Action>& actions);

    // A new agent on the same enclaves, with no SA. The last one must have stopped.
    void renew_agent(uint32_t seed);
    void lose_agent();  // and its enclave, as when the process is killed
    void lose_router();
    std::vector<agent::Action> update(agent::Instant now);  // to the plan, as it now is
    void restart(const std::string& vm);
    std::vector<agent::InstalledChild> installed_children();

    const agent::Tunnel& tunnel() const { return agent->tunnels().front(); }
    const agent::EventLog& event_log() const { return tunnel().event_log(); }
    std::vector<agent::Child> children() const;

    Plan plan;
    Tenant tenant;
    std::unique_ptr<host::IkeEnclave> ike;
    std::unique_ptr<Gateway> esp;
    std::unique_ptr<agent::Agent> agent;
    std::map<std::string, Vm> vms;
    std::vector<agent::Datagram> from_vms;
    std::string log;
    int holds = 0;
    bool logs_messages = false;   // from its next agent on
    bool mistrusts_peer = false;  // which may then give an SPI that is in use, so that the router refuses an SA
    bool refused = false;         // and the agent has yet to pair again, as it then does
};

}  // namespace egw::test
