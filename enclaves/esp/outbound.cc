#include "esp/outbound.hh"

#include "esp/tcp_mss.hh"

namespace egw::esp::outbound {
namespace {

// An IPv6 link must carry 1280 bytes (RFC 8200 5), even if the tunnel has to fragment them.
size_t advertised_mtu(size_t inner_mtu, const IpHeader& inner) {
    return inner.version() == 6 ? std::max<size_t>(inner_mtu, limits::min_ipv6_mtu) : inner_mtu;
}

// RFC 4301 8.1. Nothing of a relayed packet shows outside (trust rule 8).
bool outer_dont_fragment(const Transit& transit) {
    const DontFragment policy = transit.outbound->parameters.dont_fragment;
    if (policy != DontFragment::copy) return policy == DontFragment::set;
    const IpHeader& inner = transit.inner;
    return transit.inbound == nullptr && inner.dont_fragment &&
           (inner.version() == 4 || inner.total_size > limits::min_ipv6_mtu);
}

// RFC 4301 5.1.2 and RFC 6040 4.1, normal mode. A relayed packet keeps what the host saw on arrival.
uint8_t outer_traffic_class(const Transit& transit) {
    const uint8_t copied = (transit.inbound != nullptr ? transit.outer : transit.inner).traffic_class;
    const uint8_t dscp = transit.outbound->parameters.dscp;
    return dscp == copy_dscp ? copied : dscp << 2 | (copied & ecn::mask);
}

}  // namespace

Verdict select(Transit& transit, const SaDatabase& database) {
    if (!parse_ip_packet(transit.packet, transit.inner)) return Verdict::bad_ip_header;
    transit.packet = transit.packet.first(transit.inner.total_size);
    Sa* sa = database.find_outbound(flow_of(transit.packet, transit.inner));
    if (sa == nullptr) return Verdict::no_sa;
    if (sa->parameters.action != Action::terminate) return Verdict::refused;  // it is for relayed packets alone
    transit.outbound = sa;
    return Verdict::ok;
}

Verdict plan(Transit& transit) {
    const Sa& sa = *transit.outbound;
    const size_t path_mtu = sa.path_mtu.load(std::memory_order_relaxed);
    const size_t mtu = advertised_mtu(sa.inner_mtu(path_mtu), transit.inner);
    const size_t size = sa.lead_size() + sa.padded_size(transit.packet.size()) + sa.suite.icv_size;

    // RFC 4301 8.2.1. What may be fragmented is, after encryption. So is a relayed packet, whose
    // sender the host could not be trusted to tell.
    const bool must_fit = transit.inner.dont_fragment && transit.inbound == nullptr;
    if ((must_fit && transit.packet.size() > mtu) || size > limits::packet_size) {
        transit.mtu = mtu;
        return Verdict::too_big;
    }
    if (size > transit.slot.capacity) return Verdict::bad_buffer;
    transit.mtu = path_mtu;
    if (sa.parameters.clamp_mss != 0) clamp_tcp_mss(transit.packet, transit.inner, mtu);

    IpHeader& outer = transit.outer;
    outer.traffic_class = outer_traffic_class(transit);
    outer.dont_fragment = size <= path_mtu && outer_dont_fragment(transit);
    outer.source = sa.parameters.local;
    outer.destination = sa.parameters.remote;
    outer.total_size = size;
    outer.protocol = sa.in_udp() ? protocol::udp : protocol::esp;
    outer.hop_limit = default_hop_limit;
    return Verdict::ok;
}

Verdict number(Transit& transit, SaGuard& guard) {
    Sa& sa = *transit.outbound;
    guard.hold(sa);
    // RFC 4303 3.3.3: the counter never cycles.
    if (sa.usage.sequence >= sa.parameters.sequence_limit() || !sa.count(transit.packet.size()))
        return Verdict::expired;
    transit.job.sequence = ++sa.usage.sequence;
    return Verdict::ok;
}

void wrap(Transit& transit) {
    const Sa& sa = *transit.outbound;
    const size_t inner_size = transit.packet.size();
    const size_t inner_offset = transit.packet.data() - transit.frame.data();
    transit.packet = transit.frame.slice(inner_offset - sa.lead_size(), transit.outer.total_size);

    write_ip_header(transit.packet, transit.outer, sa.keys->iv_base + transit.job.sequence);
    if (sa.in_udp()) {  // RFC 3948 2.1
        const MutableBytes udp = transit.packet.from(ip_header_size(transit.outer.version()));
        udp.set_u16(0, sa.parameters.local_udp_port);
        udp.set_u16(2, sa.parameters.remote_udp_port);
        udp.set_u16(4, udp.size());
        udp.set_u16(6, 0);
    }
    const MutableBytes esp = transit.packet.from(sa.outer_size());
    esp.set_u32(0, sa.parameters.spi);
    esp.set_u32(4, transit.job.sequence);
    prepare_job(transit.job, sa, esp);

    const MutableBytes tail = transit.job.payload().from(inner_size);
    const size_t padding = tail.size() - esp_trailer_size;
    for (size_t i = 0; i < padding; ++i) tail[i] = i + 1;
    tail[padding] = padding;
    tail[padding + 1] = ip_in_ip_protocol(transit.inner.version());
}

Verdict complete(Transit& transit) {
    if (!transit.job.succeeded) return Verdict::enclave_failed;
    const IpHeader& outer = transit.outer;
    if (outer.version() == 6 && outer.protocol == protocol::udp) {  // RFC 8200 8.1: not optional
        const MutableBytes udp = transit.packet.from(ipv6_header_size);
        udp.set_u16(6, pseudo_header_sum(outer, udp.size()).add(udp).udp_field());
    }
    return Verdict::ok;
}

}  // namespace egw::esp::outbound
