#include "host/path_mtu.hh"

#include "host/icmp.hh"

namespace egw::host {

std::optional<PathMtuNotice> read_too_big(Bytes packet) {
    IpHeader header;
    if (!parse_ip_packet(packet, header) || header.fragment) return std::nullopt;
    const bool ipv4 = header.version() == 4;
    const Bytes message = packet.first(header.total_size).from(header.payload_offset);
    if (header.protocol != (ipv4 ? protocol::icmp : protocol::icmpv6) || message.size() < icmp_header_size ||
        message.u16(0) != (ipv4 ? fragmentation_needed : packet_too_big) || icmp_checksum(message, header) != 0) {
        return std::nullopt;
    }

    const Bytes quote = message.from(icmp_header_size);
    IpHeader sent;
    if (!parse_ip_headers(quote, sent) || sent.later_fragment || sent.source != header.destination ||
        (sent.protocol != protocol::esp && sent.protocol != protocol::udp)) {
        return std::nullopt;
    }
    const size_t spi_offset = sent.payload_offset + (sent.protocol == protocol::udp ? udp_header_size : 0);
    const uint32_t mtu = ipv4 ? message.u16(6) : message.u32(4);
    if (spi_offset + 4 > quote.size() || mtu == 0) return std::nullopt;
    return PathMtuNotice{{static_cast<uint32_t>(Direction::out), quote.u32(spi_offset), sent.destination}, mtu};
}

bool PathMtus::lower(const SaId& id, uint32_t mtu, Clock::duration lifetime) {
    if (enclave_.exchanging()) return true;  // the next packet that is too big brings another error
    const std::lock_guard held(mutex_);
    std::vector<SaReport> found;
    try {
        found = enclave_.report(id, 1);
    } catch (const Refusal&) {
        return false;  // the enclave is lost, which the packets' verdicts already say
    }
    if (found.empty() || id < found.front().parameters.id()) return false;
    if (std::max(mtu, min_mtu(id.remote.version)) < found.front().path_mtu && enclave_.set_path_mtu(id, mtu)) {
        const Clock::time_point due = due_[id] = Clock::now() + lifetime;
        next_due_ = std::min(next_due_.load(), due);
    }
    return true;
}

void PathMtus::restore_due() {
    if (enclave_.exchanging()) return;
    const std::lock_guard held(mutex_);
    const Clock::time_point now = Clock::now();
    Clock::time_point next = Clock::time_point::max();
    for (auto entry = due_.begin(); entry != due_.end();) {
        if (entry->second <= now) {
            enclave_.set_path_mtu(entry->first, limits::packet_size);
            entry = due_.erase(entry);
        } else {
            next = std::min(next, entry++->second);
        }
    }
    next_due_ = next;
}

}  // namespace egw::host
