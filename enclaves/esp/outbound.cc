#include "esp/outbound.hh"

#include "esp/onward.hh"
#include "esp/tcp_mss.hh"
#include "wire/icmp.hh"

namespace egw::esp::outbound {
namespace {

// An IPv6 link must carry 1280 bytes (RFC 8200 5), even if the tunnel has to fragment them.
size_t advertised_mtu(const Transit& transit, size_t path_mtu) {
    const size_t inner_mtu = transit.outbound->inner_mtu(path_mtu);
    return transit.inner.version == 6 ? std::max<size_t>(inner_mtu, limits::min_ipv6_mtu) : inner_mtu;
}

// Nothing of a relayed packet shows outside (trust rule 8), and its sender has been told from inside, if it could
// be.
bool asks_not_to_fragment(const Transit& transit) {
    const IpPacket& inner = transit.inner;
    return transit.inbound == nullptr &&
           (inner.version == 4 ? inner.dont_fragment() : inner.bytes.size() > limits::min_ipv6_mtu);
}

// RFC 4301 8.1.
bool outer_dont_fragment(const Transit& transit) {
    const DontFragment policy = transit.outbound->parameters.dont_fragment;
    return seldom(policy != DontFragment::copy) ? policy == DontFragment::set : asks_not_to_fragment(transit);
}

// RFC 4301 5.1.2 and RFC 6040 4.1, normal mode. A relayed packet keeps what the host saw on arrival.
uint8_t outer_traffic_class(const Transit& transit) {
    const uint8_t copied = transit.inbound != nullptr ? transit.arrival_class : transit.inner.traffic_class();
    const uint8_t dscp = transit.outbound->parameters.dscp;
    return seldom(dscp != copy_dscp) ? dscp << 2 | (copied & ecn::mask) : copied;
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

// Few peers match an ICMP error by what it quotes, and without a too-big error a connection stalls. So one from a
// router outside the selectors goes as if from the quoted packet's destination.
__attribute__((noinline, cold)) void readdress_too_big(const Transit& transit, const Sa& sa) {
    const IpPacket& error = transit.inner;
    const std::optional<Flow> quoted = quoted_flow(error);
    const Flow own = flow_of(error);
    if (!quoted || error.fragment || matches(sa.local_selectors, own, own.source) ||
        own.source.port != (error.version == 4 ? fragmentation_needed : packet_too_big)) {
        return;
    }
    const Address& source = quoted->destination.address;
    const MutableBytes message = error.payload();
    if (error.version == 6)
        message.set_u16(2, Checksum::resume(message.u16(2)).remove(error.source()).add(source).field());
    set_source(error, source);
}

}  // namespace

Verdict read_inner(Transit& transit) {
    IpPacket inner;
    if (seldom(!inner.read(transit.packet))) return Verdict::bad_ip_header;
    transit.inner = inner;
    return Verdict::ok;
}

Verdict find_sa(Transit& transit, const SaDatabase& database, LastSearch& last) {
    if (!last.flow.repeats(transit.inner)) {
        const Flow flow = flow_of(transit.inner);
        Sa* likeliest = transit.outbound;
        const bool icmp = is_icmp(flow.protocol);
        const bool right = likeliest != nullptr && !likeliest->overlapped && !icmp &&
                           matches(likeliest->first_local, flow, flow.source) &&
                           matches(likeliest->first_remote, flow, flow.destination);
        last.sa = right ? likeliest : database.find_outbound(transit.inner);
        if (seldom(icmp) && last.sa != nullptr) readdress_too_big(transit, *last.sa);
    }
    transit.outbound = last.sa;
    if (!seldom(last.sa == nullptr)) return Verdict::ok;
    return database.outside_policy(flow_of(transit.inner)) ? Verdict::no_tunnel : Verdict::no_sa;
}

// RFC 4301 7.1: fragments after the first have no ports, and must come under the same SA.
bool may_fragment_first(const Transit& transit, const SaDatabase& database) {
    IpPacket later = transit.inner;
    later.later_fragment = true;
    const Sa& sa = *transit.outbound;
    return later.version == 4 && !later.dont_fragment() &&
           database.find_outbound(later, transit.inbound != nullptr ? sa.parameters.remote : Address(), sa.leg) ==
               &sa;
}

Verdict wrap(Transit& transit, SaGuard& guard, bool whole) {
    Sa& sa = *transit.outbound;
    if (seldom(sa.parameters.action != Action::terminate && transit.inbound == nullptr)) {
        transit.outbound = nullptr;
        return Verdict::refused;  // it is for relayed packets alone
    }
    if (seldom(sa.fellowship != nullptr) && transit.inbound == nullptr && !onward::admit_to_client(transit))
        return Verdict::selector;
    const MutableBytes inner = transit.inner.bytes;
    const size_t path_mtu = sa.path_mtu.load(std::memory_order_relaxed);
    const size_t lead_size = sa.lead_size;
    const size_t padded_size = sa.padded_size(inner.size());
    const size_t size = lead_size + padded_size + sa.suite.icv_size;

    // RFC 4301 8.2.1: an ESP packet over the path's MTU may be fragmented after encryption.
    if (seldom(size > path_mtu) && (!whole || size > limits::packet_size || asks_not_to_fragment(transit))) {
        transit.mtu = advertised_mtu(transit, path_mtu);
        return Verdict::too_big;
    }
    if (seldom(size > transit.buffer.capacity())) return Verdict::bad_buffer;
    transit.mtu = path_mtu;

    // RFC 4303 3.3.3: the counter never cycles.
    guard.hold(sa);
    if (seldom(sa.rekey_due())) transit.outbound_rekey_due = sa.rekey_reminder.due();
    if (seldom(sa.usage.sequence >= sa.sequence_limit || !sa.count(inner.size()))) return Verdict::expired;
    const uint64_t sequence = ++sa.usage.sequence;
    const uint64_t iv = sa.keys->iv_base + sequence;

    if (seldom(is_syn(transit.inner)) && sa.parameters.clamp_mss != 0)
        clamp_tcp_mss(transit.inner, advertised_mtu(transit, path_mtu));
    const MutableBytes packet = transit.frame.slice(inner.data() - transit.frame.data() - lead_size, size);
    transit.packet = packet;
    write_ip_header(packet, sa.outer, iv, size, outer_traffic_class(transit),
                    size <= path_mtu && outer_dont_fragment(transit));
    if (sa.in_udp()) write_udp_header(packet.from(sa.outer_size - udp_header_size), sa.parameters);
    write_trailer(packet.from(lead_size + inner.size()), padded_size - inner.size() - esp_trailer_size,
                  transit.inner.version);

    const MutableBytes esp = packet.from(sa.outer_size);
    const MutableBytes start = esp.first(esp_header_size + 8);
    if (sa.suite.iv_size == 8) start.set_u64(esp_header_size, iv);
    start.set_u32(0, sa.parameters.spi);
    start.set_u32(4, sequence);
    transit.job.prepare(*sa.keys, esp, sequence);
    return Verdict::ok;
}

Verdict complete(Transit& transit) {
    if (seldom(!transit.job.completed)) return Verdict::enclave_failed;
    const Sa& sa = *transit.outbound;
    if (seldom(sa.outer_size ==
               ipv6_header_size + udp_header_size)) {  // RFC 8200 8.1: its checksum is not optional
        const MutableBytes udp = transit.packet.from(ipv6_header_size);
        udp.set_u16(6, pseudo_header_sum(sa.outer, udp.size()).add(udp).udp_field());
    }
    return Verdict::ok;
}

}  // namespace egw::esp::outbound
