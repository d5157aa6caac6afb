#include "esp/outbound.hh"

#include "esp/tcp_mss.hh"

namespace egw::esp::outbound {
namespace {

// An IPv6 link must carry 1280 bytes (RFC 8200 5), even if the tunnel has to fragment them.
size_t advertised_mtu(const PacketContext& context, size_t path_mtu) {
    const size_t inner_mtu = context.outbound->inner_mtu(path_mtu);
    return context.inner.version == 6 ? std::max<size_t>(inner_mtu, limits::min_ipv6_mtu) : inner_mtu;
}

// Nothing of a relayed packet shows outside (trust rule 8).
bool asks_not_to_fragment(const PacketContext& context) {
    const IpPacket& inner = context.inner;
    return context.inbound == nullptr &&
           (inner.version == 4 ? inner.dont_fragment() : inner.bytes.size() > limits::min_ipv6_mtu);
}

// RFC 4301 8.1.
bool outer_dont_fragment(const PacketContext& context) {
    const DontFragment policy = context.outbound->parameters.dont_fragment;
    return unlikely(policy != DontFragment::copy) ? policy == DontFragment::set : asks_not_to_fragment(context);
}

// RFC 4301 5.1.2 and RFC 6040 4.1, normal mode. A relayed packet keeps what the host saw on arrival.
uint8_t outer_traffic_class(const PacketContext& context) {
    const uint8_t copied = context.inbound != nullptr ? context.arrival_class : context.inner.traffic_class();
    const uint8_t dscp = context.outbound->parameters.dscp;
    if (!unlikely(dscp != copy_dscp)) return copied;
    return dscp << 2 | (context.outbound->conceals_headers ? ecn::not_ect : copied & ecn::mask);
}

// Trust rule 8: the size with which a relayed packet leaves follows from the size with which it came. So it keeps
// its padding, as TFC padding (RFC 4303 2.7). A packet from a hop has no more than it needs.
size_t size_to_carry(const PacketContext& context) {
    const size_t size = context.inner.bytes.size();
    if (!unlikely(context.relayed_for_tenant())) return size;
    return std::max(size, context.job.payload().size() - esp_trailer_size - (suites[hop_suite].alignment - 1));
}

// RFC 3948 2.1.
void write_udp_header(MutableBytes datagram, const SaParameters& sa) {
    datagram.set_u16(0, sa.local_udp_port);
    datagram.set_u16(2, sa.remote_udp_port);
    datagram.set_u16(4, datagram.size());
    datagram.set_u16(6, 0);
}

// Few peers match an ICMP error by what it quotes, and without a too-big error a connection stalls. So one from a
// router outside the selectors goes as if from the quoted packet's destination.
__attribute__((noinline, cold)) void readdress_too_big(const PacketContext& context, const Sa& sa) {
    const IpPacket& error = context.inner;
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

Verdict read_inner(PacketContext& context) {
    IpPacket inner;
    if (unlikely(!inner.read(context.packet))) return Verdict::bad_ip_header;
    context.inner = inner;
    return Verdict::ok;
}

Sa* choose_sa(const IpPacket& packet, Sa* candidate, const SaDatabase& database, uint32_t interface_id) {
    const Flow flow = flow_of(packet);
    const bool right = candidate != nullptr && !candidate->overlapped && !is_icmp(flow.protocol) &&
                       candidate->interface_id == interface_id &&
                       matches(candidate->local_selectors.front(), flow, flow.source) &&
                       matches(candidate->remote_selectors.front(), flow, flow.destination);
    return right ? candidate : database.find_outbound(packet, {}, 0, interface_id);
}

Verdict find_sa(PacketContext& context, const SaDatabase& database, uint32_t interface_id, LastSearch& last) {
    if (!last.flow.repeats(context.inner)) {
        last.sa = choose_sa(context.inner, context.outbound, database, interface_id);
        if (unlikely(is_icmp(context.inner.protocol)) && last.sa != nullptr) readdress_too_big(context, *last.sa);
    }
    context.outbound = last.sa;
    if (!unlikely(last.sa == nullptr)) return Verdict::ok;
    return database.outside_policy(flow_of(context.inner)) ? Verdict::no_tunnel : Verdict::no_sa;
}

// RFC 4301 7.1: fragments after the first have no ports, and must come under the same SA. Trust rule 8: the
// fragments of a relayed packet would show that it has no DF bit.
bool may_fragment_first(const PacketContext& context, const SaDatabase& database) {
    if (context.relayed_for_tenant()) return false;
    IpPacket later = context.inner;
    later.later_fragment = true;
    const Sa& sa = *context.outbound;
    return later.version == 4 && !later.dont_fragment() &&
           database.find_outbound(later, context.inbound != nullptr ? sa.parameters.remote : Address(), sa.path_id,
                                  sa.interface_id) == &sa;
}

Verdict encapsulate(PacketContext& context, SaGuard& guard, bool whole) {
    Sa& sa = *context.outbound;
    if (unlikely(sa.parameters.action != Action::terminate && context.inbound == nullptr)) {
        context.outbound = nullptr;
        return Verdict::refused;  // it is for relayed packets alone
    }
    if (unlikely(sa.extension != nullptr) && context.inbound == nullptr && !sa.extension->admit_plaintext(context))
        return Verdict::selector;
    const MutableBytes inner = context.inner.bytes;
    const size_t path_mtu = sa.path_mtu.load(std::memory_order_relaxed);
    const size_t prefix_size = sa.prefix_size;
    const size_t carried = size_to_carry(context);
    const size_t padded_size = sa.padded_size(carried);
    const size_t size = prefix_size + padded_size + sa.suite.icv_size;

    // RFC 4301 8.2.1: an ESP packet over the path's MTU may be fragmented after encryption.
    if (unlikely(size > path_mtu) && (!whole || size > limits::packet_size || asks_not_to_fragment(context))) {
        context.mtu = advertised_mtu(context, path_mtu);
        return Verdict::too_big;
    }
    if (unlikely(size > context.buffer.capacity())) return Verdict::bad_buffer;
    context.mtu = path_mtu;

    // RFC 4303 3.3.3: the counter never cycles.
    guard.hold(sa);
    if (unlikely(sa.rekey_due())) context.outbound_rekey_due = sa.rekey_throttle.due();
    const size_t counted = unlikely(sa.hides_plaintext()) ? padded_size : inner.size();
    if (unlikely(sa.usage.sequence >= sa.parameters.sequence_limit() || !sa.count(counted)))
        return Verdict::expired;
    const uint64_t sequence = ++sa.usage.sequence;
    const uint64_t iv = sa.keys.iv_base + sequence;

    if (unlikely(is_syn(context.inner)) && sa.parameters.clamp_mss != 0)
        clamp_tcp_mss(context.inner, advertised_mtu(context, path_mtu));
    const MutableBytes packet = context.frame.slice(inner.data() - context.frame.data() - prefix_size, size);
    context.packet = packet;
    write_ip_header(packet, sa.outer_header(), iv, size, outer_traffic_class(context),
                    size <= path_mtu && outer_dont_fragment(context));
    if (sa.in_udp()) write_udp_header(packet.from(sa.outer_size - udp_header_size), sa.parameters);
    write_trailer(packet.from(prefix_size + carried), padded_size - carried - esp_trailer_size,
                  context.inner.version);

    const MutableBytes esp = packet.from(sa.outer_size);
    const MutableBytes start = esp.first(esp_header_size + 8);
    if (sa.suite.iv_size == 8) start.set_u64(esp_header_size, iv);
    start.set_u32(0, sa.parameters.spi);
    start.set_u32(4, sequence);
    context.job.prepare(sa.keys, esp, sequence);
    return Verdict::ok;
}

Verdict complete(PacketContext& context) {
    if (unlikely(!context.job.completed)) return Verdict::enclave_failed;
    const Sa& sa = *context.outbound;
    if (unlikely(sa.outer_size ==
                 ipv6_header_size + udp_header_size)) {  // RFC 8200 8.1: its checksum is not optional
        const MutableBytes udp = context.packet.from(ipv6_header_size);
        udp.set_u16(6, pseudo_header_sum(sa.outer_header(), udp.size()).add(udp).udp_field());
    }
    return Verdict::ok;
}

}  // namespace egw::esp::outbound
