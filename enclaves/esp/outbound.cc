#include "esp/outbound.hh"

#include "esp/tcp_mss.hh"

namespace egw::esp::outbound {
namespace {

// An IPv6 link must carry 1280 bytes (RFC 8200 5), even if the tunnel has to fragment them.
size_t advertised_mtu(const Transit& transit, size_t path_mtu) {
    const size_t inner_mtu = transit.outbound->inner_mtu(path_mtu);
    return transit.inner.version() == 6 ? std::max<size_t>(inner_mtu, limits::min_ipv6_mtu) : inner_mtu;
}

// RFC 4301 8.2.1: whether an ESP packet over the path's MTU may be fragmented after encryption.
// A relayed one may: its sender has been told from inside, if it could be.
bool may_fragment(const Transit& transit, size_t size) {
    const IpHeader& inner = transit.inner;
    const bool must_pass = inner.version() == 6 && inner.total_size <= limits::min_ipv6_mtu;
    return size <= limits::packet_size && (!inner.dont_fragment || must_pass || transit.inbound != nullptr);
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

// RFC 3948 2.1.
void write_udp_header(MutableBytes datagram, const SaParameters& sa) {
    datagram.set_u16(0, sa.local_udp_port);
    datagram.set_u16(2, sa.remote_udp_port);
    datagram.set_u16(4, datagram.size());
    datagram.set_u16(6, 0);
}

// RFC 4303 2.4 to 2.6. The most padding is written, and then the trailer and the ICV over the excess.
void write_trailer(MutableBytes tail, size_t padding, uint64_t inner_version) {
    tail.set_u64(8, 0x090a0b0c0d0e0f10);
    tail.set_u64(0, 0x0102030405060708);
    tail.set_u16(padding, padding << 8 | ip_in_ip_protocol(inner_version));
}

}  // namespace

Verdict select(Transit& transit, const SaDatabase& database, LastSearch& last) {
    if (!parse_ip_packet(transit.packet, transit.inner)) return Verdict::bad_ip_header;
    transit.packet = transit.packet.first(transit.inner.total_size);
    const IpHeader& inner = transit.inner;
    const uint64_t upper_layer = upper_layer_of(transit.packet, inner);
    if (inner.source != last.source || inner.destination != last.destination || upper_layer != last.upper_layer) {
        last = {inner.source, inner.destination, upper_layer,
                database.find_outbound(flow_of(transit.packet, inner))};
    }
    Sa* sa = last.sa;
    if (sa == nullptr) return Verdict::no_sa;
    if (sa->parameters.action != Action::terminate) return Verdict::refused;  // it is for relayed packets alone
    transit.outbound = sa;
    return Verdict::ok;
}

Verdict wrap(Transit& transit, SaGuard& guard) {
    Sa& sa = *transit.outbound;
    const MutableBytes inner = transit.packet;
    const size_t path_mtu = sa.path_mtu.load(std::memory_order_relaxed);
    const size_t padded_size = sa.padded_size(inner.size());
    const size_t size = sa.lead_size + padded_size + sa.suite.icv_size;
    if (size > path_mtu && !may_fragment(transit, size)) {
        transit.mtu = advertised_mtu(transit, path_mtu);
        return Verdict::too_big;
    }
    if (size > transit.buffer.capacity()) return Verdict::bad_buffer;
    transit.mtu = path_mtu;

    // RFC 4303 3.3.3: the counter never cycles.
    guard.hold(sa);
    if (sa.rekey_due()) transit.outbound_rekey_due = sa.rekey_reminder.due();
    if (sa.usage.sequence >= sa.parameters.sequence_limit() || !sa.count(inner.size())) return Verdict::expired;
    const uint64_t sequence = ++sa.usage.sequence;

    if (transit.inner.protocol == protocol::tcp && sa.parameters.clamp_mss != 0) {
        clamp_tcp_mss(inner, transit.inner, advertised_mtu(transit, path_mtu));
    }
    const MutableBytes packet = transit.frame.slice(inner.data() - transit.frame.data() - sa.lead_size, size);
    const uint8_t traffic_class = outer_traffic_class(transit);
    const bool dont_fragment = size <= path_mtu && outer_dont_fragment(transit);
    transit.packet = packet;
    prepare_job(transit.job, sa, packet.from(sa.outer_size), sequence);

    write_trailer(packet.from(sa.lead_size + inner.size()), padded_size - inner.size() - esp_trailer_size,
                  transit.inner.version());
    transit.job.packet.set_u64(0, uint64_t{sa.parameters.spi} << 32 | static_cast<uint32_t>(sequence));
    if (sa.in_udp()) write_udp_header(packet.from(sa.outer_size - udp_header_size), sa.parameters);
    write_ip_header(packet, sa.outer, sa.keys->iv_base + sequence, size, traffic_class, dont_fragment);
    return Verdict::ok;
}

Verdict complete(Transit& transit) {
    if (!transit.job.succeeded) return Verdict::enclave_failed;
    const Sa& sa = *transit.outbound;
    if (sa.in_udp() && sa.parameters.local.version == 6) {  // RFC 8200 8.1: its checksum is not optional
        const MutableBytes udp = transit.packet.from(ipv6_header_size);
        udp.set_u16(6, pseudo_header_sum(sa.outer, udp.size()).add(udp).udp_field());
    }
    return Verdict::ok;
}

}  // namespace egw::esp::outbound
