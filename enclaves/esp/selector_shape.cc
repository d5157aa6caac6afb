#include "esp/selector_shape.hh"

namespace egw::esp {
namespace {

SelectorShape::Ports ports_of(const Selector& one) {
    using Ports = SelectorShape::Ports;
    return one.any_port() ? Ports::any : one.first_port == one.last_port ? Ports::one : Ports::range;
}

}  // namespace

SelectorShape::SelectorShape(const Selector& local, const Selector& remote)
    : version(local.prefix.version),
      remote_length(remote.prefix_length),
      local_length(local.prefix_length),
      has_protocol(local.protocol != 0 || remote.protocol != 0),
      remote_ports(ports_of(remote)),
      local_ports(ports_of(local)) {}

bool SelectorShape::operator<(const SelectorShape& other) const {
    const auto rank = [](const SelectorShape& shape) {
        return std::tie(shape.version, shape.remote_length, shape.local_length, shape.has_protocol,
                        shape.remote_ports, shape.local_ports);
    };
    return rank(*this) > rank(other);
}

// Only spreads entries: each is compared in full, and packets cannot add any.
uint64_t SelectorShape::hash(const Flow& flow) const {
    const uint64_t upper = (has_protocol ? uint64_t{flow.protocol} << 32 : 0) |
                           (local_ports == Ports::one ? uint64_t{flow.source.port} << 16 : 0) |
                           (remote_ports == Ports::one ? flow.destination.port : 0);
    if (version == 4) {
        const auto prefix = [](const FlowEnd& end, unsigned length) {
            return end.address.high >> 32 >> (32 - length);
        };
        const uint64_t sum = (prefix(flow.source, local_length) << 32 | prefix(flow.destination, remote_length)) +
                             upper * 0xff51afd7ed558ccd;
        return sum << 1 | 1;
    }
    const Address local = flow.source.address.prefix(local_length);
    const Address remote = flow.destination.address.prefix(remote_length);
    const auto mix = [](uint64_t word, uint64_t odd) { return (word ^ word >> 32) * odd; };
    const uint64_t sum = mix(local.high, 0x9e3779b97f4a7c15) + mix(local.low, 0xc2b2ae3d27d4eb4f) +
                         mix(remote.high, 0x165667b19e3779f9) + mix(remote.low, 0xd6e8feb86659fd93) +
                         mix(upper, 0xff51afd7ed558ccd);
    return (sum ^ sum >> 32) | 1;
}

uint64_t SelectorShape::hash(const Selector& local, const Selector& remote) const {
    const auto protocol = static_cast<uint8_t>(std::max(local.protocol, remote.protocol));
    return hash({{local.prefix, local.first_port}, {remote.prefix, remote.first_port}, protocol});
}

}  // namespace egw::esp
