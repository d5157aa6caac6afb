// A Child SA on its way from EnclaveIKE to EnclaveESP, and what the agent and EnclaveESP say of it afterwards.
// Everywhere, a Child SA is named by its inbound SPI.
#pragma once

#include <algorithm>

#include "wire/record.hh"
#include "wire/sa.hh"

namespace egw {

struct Path {
    Address local;
    Address remote;
    uint16_t local_port = 0;  // for ESP, both 0 means without UDP
    uint16_t remote_port = 0;

    auto fields() { return std::tie(local, remote, local_port, remote_port); }
};

// A pair of SAs, or with no outbound keys an inbound one alone.
struct SaDelivery {
    Path path;
    uint32_t mtu = 0;
    uint16_t suite = 0;  // index in `suites`
    bool esn = false;
    uint32_t inbound_spi = 0;
    uint32_t outbound_spi = 0;
    Selectors local;
    Selectors remote;
    uint64_t rekey_bytes = ~uint64_t{0};
    uint64_t rekey_packets = ~uint64_t{0};
    uint64_t byte_limit = ~uint64_t{0};
    Bytes inbound_keys;  // the cipher's, then the integrity key
    Bytes outbound_keys;
    bool sending = false;  // at once, without waiting for a SaCommand

    // Trust rule 4. What arrives under a protected SA goes on only by an outbound SA with the same path ID.
    Action action = Action::terminate;
    uint64_t path_id = 0;                                 // the inbound SA's; the outbound SA has the reverse
    std::optional<std::vector<Address>> local_addresses;  // if fewer than the selectors have

    auto fields() {
        return std::tie(path, mtu, suite, esn, inbound_spi, outbound_spi, local, remote, rekey_bytes, rekey_packets,
                        byte_limit, inbound_keys, outbound_keys, sending, action, path_id, local_addresses);
    }
};

// The same pair, as its other end has it.
inline SaDelivery mirrored(SaDelivery pair) {
    pair.path = {pair.path.remote, pair.path.local, pair.path.remote_port, pair.path.local_port};
    std::swap(pair.inbound_spi, pair.outbound_spi);
    std::swap(pair.local, pair.remote);
    std::swap(pair.inbound_keys, pair.outbound_keys);
    return pair;
}

// A path ID names one direction of one protected tunnel: from its peer inward, or back. 0 is none.
constexpr uint64_t reverse_path(uint64_t path_id) {
    return path_id != 0 ? path_id ^ 1 : 0;
}

// The Child SAs to keep. All others end, unless the enclave's SAs are already under this same policy. One with no
// policy is the agent's own list.
struct SaKeepList {
    std::optional<std::array<uint8_t, 32>> policy;  // a digest that covers the credentials too
    std::vector<uint32_t> children;
    uint64_t serial = 0;  // these two are of that policy
    uint64_t issued = 0;  // an SA that expires before then ends in any case

    auto fields() { return std::tie(policy, children, serial, issued); }
};

// The one ID of all route-based tunnels for every remote address. The host's routes choose among them, and the
// selectors choose only between them and the other tunnels.
constexpr uint64_t route_based_tunnels = 1;

// A tunnel of the policy. One that backs another up has no entry of its own.
struct PolicyEntry {
    uint64_t id = 0;  // never 0; of two with equal selectors, the higher gets the packets
    Selectors local_selectors;
    Selectors remote_selectors;

    auto fields() { return std::tie(id, local_selectors, remote_selectors); }
};

// What a feature adds to a pair of SAs. EnclaveESP makes a SaExtension of it.
struct SaExtensionData {
    uint32_t type = 0;  // each feature's messages.hh has its number, which is never 0
    Bytes content;      // it may be secret, so it is never copied

    auto fields() { return std::tie(type, content); }
};

// What may follow a SaUpdate to the gateway's own EnclaveESP.
struct SaUpdateTrailer {
    uint64_t tunnel = 0;  // whose packets the delivery carries, as in a PolicyEntry
    std::optional<SaExtensionData> extension{};
    std::optional<std::vector<PolicyEntry>> policy{};  // with a SaKeepList
    uint32_t interface_id = 0;                         // of a route-based tunnel
    uint64_t expires = UINT64_MAX;                     // with the peer's certificate, in seconds since 1970
    std::optional<std::array<uint8_t, 32>> nonce{};    // asks for a reply with an EspStatus

    auto fields() { return std::tie(tunnel, extension, policy, interface_id, expires, nonce); }
};

struct InstalledSa {
    uint32_t child = 0;
    bool sending = false;
    uint8_t extension_type = 0;

    auto fields() { return std::tie(child, sending, extension_type); }
};

// EnclaveESP's own word on what it has (trust rule 13).
struct EspStatus {
    std::array<uint8_t, 32> nonce{};
    uint64_t serial = 0;           // of the policy whose keep list it has applied
    std::vector<InstalledSa> sas;  // each pair once, in order

    auto fields() { return std::tie(nonce, serial, sas); }
};

template <typename Sas>
auto* find_installed(Sas& sas, uint32_t child) {
    const auto before = [](const InstalledSa& sa, uint32_t spi) { return sa.child < spi; };
    const auto found = std::lower_bound(sas.begin(), sas.end(), child, before);
    return found != sas.end() && found->child == child ? &*found : nullptr;
}

// The content of EnclaveIKE's records on the attested channel.
struct SaUpdate {
    std::optional<SaDelivery> delivery;
    std::optional<SaKeepList> keep_list;

    auto fields() { return std::tie(delivery, keep_list); }
};

// A delivered Child SA receives at once, and sends only when told to: its peer may not have it yet. One that
// is told to stand by can be told to send again.
enum class SaCommandType : uint16_t { send, stop_sending, move, remove, stand_by };

struct SaCommand {
    uint32_t child = 0;
    SaCommandType what = SaCommandType::send;
    uint16_t port = 0;  // of the peer, as is the address; both only to move
    Address address;
};

struct SaEvent {
    enum class Kind : uint16_t {
        none,
        rekey_due,    // it has reached a soft limit
        exhausted,    // and now a hard one
        moved,        // an authentic, fresh packet came from `source` and `port`
        unknown_spi,  // `spi`, from `source` and `port`; this and the rest are the host's own findings
        no_sa,        // for a packet from `source` to `destination`
        refused,      // a packet from `source`, under a protected SA
        enclave_lost,
        stage_unlinked,
        unanswered,  // it has sent for a while, and received nothing
    };

    uint32_t child = 0;
    Kind kind = Kind::none;
    uint16_t port = 0;
    Address source;
    Address destination;
    uint64_t spi = 0;

    auto fields() { return std::tie(child, kind, port, source, destination, spi); }
};

}  // namespace egw
