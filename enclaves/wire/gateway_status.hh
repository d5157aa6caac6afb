// What EnclaveIKE tells its tenant of the gateway, in answer to a nonce (trust rule 13). It is the description in a
// `status` message of wire/provisioning.hh: a GatewayStatus, and then what each feature adds.
#pragma once

#include "wire/channel.hh"
#include "wire/ike/proposal.hh"
#include "wire/sa.hh"

namespace egw::ike {

// The host calls twice. The first call gives a record for EnclaveESP, and the second takes EnclaveESP's reply.
struct StatusCall {
    Digest nonce{};
    bool with_tunnels = false;
    std::optional<Bytes> esp_reply{};  // none in the first call; empty if EnclaveESP cannot be reached

    auto fields() { return std::tie(nonce, with_tunnels, esp_reply); }
};

struct ChildStatus {
    uint32_t spi = 0;
    std::string suite;
    Selectors local;
    Selectors remote;
    bool sending = false;

    auto fields() { return std::tie(spi, suite, local, remote, sending); }
};

struct TunnelStatus {
    std::string name;
    Action action = Action::terminate;
    uint32_t sessions = 0;                          // authentications of the peer that the policy still allows
    std::optional<uint64_t> certificate_expires{};  // the peer's, in seconds since 1970
    std::vector<ChildStatus> children{};            // those that EnclaveESP has
    Proposals ike_suites{};                         // of those sessions, each once

    auto fields() { return std::tie(name, action, sessions, certificate_expires, children, ike_suites); }
};

struct GatewayStatus {
    std::optional<uint64_t> esp_serial;  // of the policy that EnclaveESP says it has; none if it has said nothing
    uint32_t esp_replacements = 0;       // in the life of this EnclaveIKE
    uint32_t inherited_sas = 0;  // that EnclaveESP has from an earlier EnclaveIKE, or that are being retired
    std::vector<TunnelStatus> tunnels{};

    auto fields() { return std::tie(esp_serial, esp_replacements, inherited_sas, tunnels); }
};

}  // namespace egw::ike
