#include "wire/sa.hh"

#include <algorithm>

#include "wire/ip.hh"

namespace egw {
namespace {

const char* action_error(const SaParameters& sa, const Selectors& local) {
    if (sa.action > Action::relay) return "ACTION: expected terminate, forward or relay";
    if (sa.action == Action::forward) {
        if (sa.direction == Direction::out)
            return "ACTION: expected terminate or relay, since only an inbound SA can forward";
        for (const Selector& one : local) {
            if (one.prefix.version != sa.local.version) {
                return "LOCAL_TS: expected the IP version of LOCAL, since forward reuses the outer header";
            }
        }
    }
    const bool relays = sa.action == Action::relay && sa.direction == Direction::in;
    if (sa.next_hop != Address{} && !(relays && sa.next_hop.valid())) {
        return "NEXT_HOP: expected only with DIRECTION in and ACTION relay";
    }
    return nullptr;
}

}  // namespace

bool well_formed(const Selectors& side) {
    return !side.empty() && side.size() <= limits::selectors &&
           std::all_of(side.begin(), side.end(), [](const Selector& one) {
               return one.prefix.valid() && one.prefix_length <= one.prefix.bits() &&
                      one.prefix.prefix(one.prefix_length) == one.prefix && one.protocol <= 0xff &&
                      one.first_port <= one.last_port && (one.protocol != 0 || one.any_port());
           });
}

bool any_compatible(const Selectors& local, const Selectors& remote) {
    for (const Selector& ours : local) {
        for (const Selector& theirs : remote) {
            if (compatible(ours, theirs)) return true;
        }
    }
    return false;
}

const char* validation_error(const SaParameters& sa, const Selectors& local, const Selectors& remote) {
    if (sa.direction > Direction::out) return "DIRECTION: expected in or out";
    if (sa.spi < limits::min_spi) return "SPI: expected 256 or more, since lower values are reserved";
    if (sa.suite >= suite_count) return "SUITE: expected a known suite";
    if (!sa.local.valid()) return "LOCAL: expected an IP address";
    if (!sa.remote.valid() || sa.remote.version != sa.local.version)
        return "REMOTE: expected the IP version of LOCAL";
    if (!well_formed(local)) return "LOCAL_TS: expected 1 to 32 selectors";
    if (!well_formed(remote)) return "REMOTE_TS: expected 1 to 32 selectors";
    if (!any_compatible(local, remote))
        return "REMOTE_TS: expected an IP version and protocol that LOCAL_TS has too";
    if (sa.first_sequence > sa.sequence_limit()) return "SEQ: expected at most 4294967295 without ESN";
    if (sa.window < limits::min_window || sa.window > limits::max_window) return "WINDOW: expected 64 to 4096";
    if (sa.mtu < min_mtu(sa.local.version) || sa.mtu > limits::packet_size) {
        return "MTU: expected 576 (1280 over IPv6) to 65535";
    }
    if ((sa.local_udp_port == 0) != (sa.remote_udp_port == 0))
        return "REMOTE_UDP_PORT: expected only with UDP_PORT";
    if (sa.dont_fragment > DontFragment::clear) return "DF: expected copy, set or clear";
    if (sa.dscp > 63 && sa.dscp != copy_dscp) return "DSCP: expected copy, or 0 to 63";
    return action_error(sa, local);
}

}  // namespace egw
