// Every conversation on the attested channel, between real enclaves. Each message passes a Meddler.
#pragma once

#include <functional>

#include "function_rig.hh"
#include "host/client_enclave.hh"

namespace egw::fuzz {

// Gives what is to arrive in the message's place.
using Meddler = std::function<Buffer(Buffer)>;

// A policy with a relayed tunnel, its endpoint and its chain, and an application.
Buffer usual_provisions();

// The conversations throw host::Refusal.
class World {
public:
    Buffer provision(Bytes provisions, uint16_t format = clients_format);  // gives the message that restores it
    void pair();
    void start_tunnels();
    void link_endpoint();
    void activate_chain();
    void admit_client();
    void provision_and_upgrade_function();
    void send_packets();

    Meddler meddle = [](Buffer message) { return message; };
    host::IkeEnclave ike{test::options()};

private:
    using Ecall = std::function<Buffer(Bytes)>;

    Buffer certify(const Ecall& enclave, Role role, const std::string& name, Bytes provisions);
    Signed sign_manifest(Bytes rules) const;
    test::Gateway& esp() { return esp_ ? *esp_ : esp_.emplace(); }

    test::Tenant tenant_;
    Signed manifest_;
    std::optional<test::Gateway> esp_;
    std::optional<test::Gateway> vm_;
    std::unique_ptr<host::ClientEnclave> client_;
    std::map<std::pair<std::string, uint32_t>, FunctionRig> stages_;
};

}  // namespace egw::fuzz
