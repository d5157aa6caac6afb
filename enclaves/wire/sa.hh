// How the host describes an SA to the enclave, and the enclave to the host.
// The host may put any bits in these, so they hold no bool, and no padding that could leak.
#pragma once

#include <vector>

#include "wire/address.hh"
#include "wire/esp.hh"
#include "wire/limits.hh"

namespace egw {

enum class Direction : uint8_t { in, out };
enum class Action : uint8_t { terminate, forward, relay };
enum class DontFragment : uint8_t { copy, set, clear };  // RFC 4301 8.1

constexpr uint8_t copy_dscp = 0xff;

// One side of a traffic selector (RFC 4301 4.4.1.1). ICMP's type and code stand in for the port.
struct Selector {
    Address prefix;
    uint16_t prefix_length = 0;
    uint16_t protocol = 0;  // 0 for any
    uint16_t first_port = 0;
    uint16_t last_port = 0xffff;

    auto fields() { return std::tie(prefix, prefix_length, protocol, first_port, last_port); }
    bool has(const Address& address) const { return address.has_prefix(prefix, prefix_length); }
    bool any_port() const { return first_port == 0 && last_port == 0xffff; }
};
using Selectors = std::vector<Selector>;

// Whether one packet could match both.
inline bool compatible(const Selector& one, const Selector& other) {
    return one.prefix.version == other.prefix.version &&
           (one.protocol == 0 || other.protocol == 0 || one.protocol == other.protocol);
}

bool any_compatible(const Selectors& local, const Selectors& remote);

// 1 to limits::selectors of them, each making sense.
bool well_formed(const Selectors& side);

// We choose inbound SPIs, so one names an SA. Two peers may choose the same outbound SPI.
struct SaId {
    uint32_t direction = 0;
    uint32_t spi = 0;
    Address remote;  // outbound only

    bool operator<(const SaId& other) const {
        return std::tie(direction, spi, remote) < std::tie(other.direction, other.spi, other.remote);
    }
};

struct SaParameters {
    Address local;
    Address remote;
    Address next_hop;             // if given, relay only to an SA with this peer
    uint64_t first_sequence = 0;  // the last number that counts as used
    uint64_t byte_limit = ~uint64_t{0};
    uint32_t spi = 0;
    uint32_t window = 1024;
    uint32_t mtu = 1500;          // of the path between the gateways
    uint16_t local_udp_port = 0;  // both 0 for ESP without UDP
    uint16_t remote_udp_port = 0;
    uint16_t suite = 0;  // index in `suites`
    Direction direction = Direction::in;
    Action action = Action::terminate;
    DontFragment dont_fragment = DontFragment::copy;
    uint8_t dscp = copy_dscp;
    uint8_t esn = 0;
    uint8_t clamp_mss = 1;

    SaId id() const {
        return {static_cast<uint32_t>(direction), spi, direction == Direction::out ? remote : Address{}};
    }
    uint64_t sequence_limit() const { return esn != 0 ? ~uint64_t{0} : ~uint32_t{0}; }
};

// Each is as long as the suite says.
struct SaKeys {
    uint8_t key[limits::key_size];
    uint8_t auth_key[limits::key_size];
};

struct SaUsage {
    uint64_t sequence = 0;  // the highest sent or accepted
    uint64_t packets = 0;
    uint64_t bytes = 0;  // of inner packets; under a protected action, with their padding and trailers
};

struct SaReport {
    SaParameters parameters;
    SaUsage usage;
    uint32_t path_mtu;
    uint32_t inner_mtu;
    uint32_t child;  // if EnclaveIKE delivered it, the inbound SPI of its pair; else 0
    uint16_t standby;
    uint16_t rekey_due;
    uint32_t outbound_spi;    // of its pair, if it has a `child`
    uint32_t extension_type;  // as in its SaExtensionData; 0 if it has none
    uint64_t drops;
};

// What is wrong with an SA, in ManualSA's words, or nullptr.
const char* validation_error(const SaParameters& sa, const Selectors& local, const Selectors& remote);

}  // namespace egw
