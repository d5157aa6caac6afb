#include "esp/inbound.hh"

#include "esp/protected_actions.hh"
#include "esp/tcp_mss.hh"

namespace egw::esp::inbound {
namespace {

// RFC 3948 2: on the same port, a keepalive is one byte of ones, and IKE starts with four of zeros.
Verdict check_udp(Bytes datagram) {
    if (datagram.size() < udp_header_size || datagram.u16(4) != datagram.size()) return Verdict::bad_length;
    const Bytes payload = datagram.from(udp_header_size);
    if (payload.size() == 1 && payload[0] == 0xff) return Verdict::keepalive;
    return payload.size() >= 4 && payload.u32(0) == 0 ? Verdict::not_esp : Verdict::ok;
}

// RFC 6040 4.2.
Verdict merge_congestion_marks(PacketContext& context) {
    const uint8_t outer = context.outer.traffic_class() & ecn::mask;
    if (outer != ecn::ce && outer != ecn::ect1) return Verdict::ok;
    const uint8_t inner = context.inner.traffic_class() & ecn::mask;
    if (inner == ecn::not_ect)
        return outer == ecn::ce && !context.inbound->conceals_headers ? Verdict::congestion : Verdict::ok;
    if (inner != ecn::ce && inner != outer)
        set_traffic_class(context.inner, (context.inner.traffic_class() & ~ecn::mask) | outer);
    return Verdict::ok;
}

}  // namespace

Verdict read_outer(PacketContext& context) {
    IpPacket outer;
    if (unlikely(!outer.read(context.packet))) return Verdict::bad_ip_header;
    if (unlikely(outer.fragment)) return Verdict::fragment;  // RFC 4303 3.4.1
    MutableBytes esp = outer.payload();
    context.outer = outer;

    // RFC 7296 2.23: any SA takes ESP both bare and in UDP, on port 4500 or on its own.
    context.destination_port = nat_traversal_port;
    if (outer.protocol != protocol::esp) {
        if (unlikely(outer.protocol != protocol::udp)) return Verdict::not_esp;
        if (const Verdict verdict = check_udp(esp); unlikely(verdict != Verdict::ok)) return verdict;
        context.source_port = esp.u16(0);
        context.destination_port = esp.u16(2);
        esp = esp.from(udp_header_size);
    }
    context.job.packet = esp;
    return Verdict::ok;
}

Verdict find_sa(PacketContext& context, const SaDatabase& database, Sa* likely) {
    const Bytes esp = context.job.packet;
    const uint16_t port = context.destination_port;
    Sa* sa = nullptr;
    if (!unlikely(esp.size() < esp_header_size))
        sa = likely != nullptr && likely->parameters.spi == esp.u32(0) ? likely : database.find_inbound(esp.u32(0));
    if (unlikely(port != nat_traversal_port) &&
        (sa == nullptr || !sa->in_udp() || port != sa->parameters.local_udp_port))
        return Verdict::not_esp;
    if (unlikely(sa == nullptr)) return esp.size() < esp_header_size ? Verdict::bad_length : Verdict::unknown_spi;
    context.inbound = sa;
    return Verdict::ok;
}

Verdict prepare_decryption(PacketContext& context) {
    const Sa& sa = *context.inbound;
    const MutableBytes esp = context.job.packet;
    const size_t overhead = sa.keys.overhead;
    if (unlikely(esp.size() < overhead + esp_trailer_size ||
                 (sa.suite.cipher == Cipher::aes_cbc && (esp.size() - overhead) % IMB_AES_BLOCK_SIZE != 0))) {
        return Verdict::bad_length;
    }
    const uint64_t sequence = sa.keys.esn ? sa.window.extend(esp.u32(4)) : esp.u32(4);
    if (unlikely(!sa.window.is_fresh(sequence))) return Verdict::replay;
    context.job.prepare(sa.keys, esp, sequence);
    return Verdict::ok;
}

Verdict accept_sequence(PacketContext& context, SaGuard& guard) {
    if (unlikely(!context.job.authentic())) return Verdict::authentication;
    Sa& sa = *context.inbound;
    const uint64_t sequence = context.job.sequence;
    guard.hold(sa);
    if (unlikely(!sa.window.accept(sequence))) return Verdict::replay;
    if (unlikely(sequence <= sa.usage.sequence)) return Verdict::ok;
    sa.usage.sequence = sequence;

    // RFC 7296 2.23: only the newest authentic packet says where the peer is.
    if (context.source_port != 0 && sa.in_udp() &&
        unlikely(context.source_port != sa.parameters.remote_udp_port ||
                 context.outer.source() != sa.parameters.remote)) {
        context.moved = sa.delivered() && sa.move_throttle.due();
        context.new_source = context.outer.source();
    }
    return Verdict::ok;
}

Verdict decapsulate(PacketContext& context, const SaDatabase& database, LastSearch& admitted) {
    const MutableBytes payload = context.job.payload();
    const Bytes trailer = payload.last(esp_trailer_size);
    const size_t padding = trailer[0];
    const uint8_t next_header = trailer[1];
    if (unlikely(padding + esp_trailer_size > payload.size())) return Verdict::bad_padding;
    const MutableBytes data = payload.first(payload.size() - esp_trailer_size - padding);
    uint8_t expected = 0;
    for (const uint8_t byte : payload.slice(data.size(), padding)) {  // RFC 4303 2.4
        if (unlikely(byte != ++expected)) return Verdict::bad_padding;
    }
    if (unlikely(next_header == protocol::none)) return Verdict::dummy;  // RFC 4303 2.6
    IpPacket inner;
    if (unlikely(!inner.read(data) || next_header != ip_in_ip_protocol(inner.version)))
        return Verdict::bad_inner_packet;
    const bool repeated = admitted.flow.repeats(inner);
    context.inner = inner;
    context.packet = data.first(inner.bytes.size());  // RFC 4303 2.7: the rest is TFC padding

    Sa* sa = context.inbound;
    if (!repeated || admitted.sa != sa) {
        admitted.sa = database.admits(*sa, context.inner) ? sa : nullptr;
        if (unlikely(admitted.sa == nullptr)) return Verdict::selector;
    }
    return Verdict::ok;
}

Verdict count_bytes(PacketContext& context, SaGuard& guard, size_t size) {
    Sa& sa = *context.inbound;
    guard.hold(sa);
    if (unlikely(sa.rekey_due())) context.inbound_rekey_due = sa.rekey_throttle.due();
    return sa.count(size) ? Verdict::ok : Verdict::expired;
}

Verdict apply_action(PacketContext& context, const SaDatabase& database) {
    const Sa& sa = *context.inbound;
    const Action action = sa.parameters.action;
    if (action != Action::forward && sa.parameters.clamp_mss != 0 && unlikely(is_syn(context.inner)))
        clamp_tcp_mss(context.inner, sa.inner_mtu(sa.parameters.mtu));
    if (!unlikely(sa.hides_plaintext())) return merge_congestion_marks(context);

    // Trust rule 8: a drop for the mark CE would show the inner ECN field. So a packet that goes on as ESP keeps
    // its outer mark, for the end of its path.
    context.arrival_class = context.outer.traffic_class();
    if (action == Action::terminate) {
        const Verdict verdict = sa.extension->on_terminate(context, database);
        return verdict == Verdict::ok && context.outbound == nullptr ? merge_congestion_marks(context) : verdict;
    }
    return action == Action::forward ? protected_actions::forward(context, database)
                                     : protected_actions::relay(context, database);
}

}  // namespace egw::esp::inbound
