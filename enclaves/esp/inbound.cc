#include "esp/inbound.hh"

#include "esp/onward.hh"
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
Verdict merge_congestion_marks(Transit& transit) {
    const uint8_t outer = transit.outer.traffic_class() & ecn::mask;
    if (outer != ecn::ce && outer != ecn::ect1) return Verdict::ok;
    const uint8_t inner = transit.inner.traffic_class() & ecn::mask;
    if (inner == ecn::not_ect) return outer == ecn::ce ? Verdict::congestion : Verdict::ok;
    if (inner != ecn::ce && inner != outer)
        set_traffic_class(transit.inner, (transit.inner.traffic_class() & ~ecn::mask) | outer);
    return Verdict::ok;
}

}  // namespace

Verdict read_outer(Transit& transit) {
    IpPacket outer;
    if (seldom(!outer.read(transit.packet))) return Verdict::bad_ip_header;
    if (seldom(outer.fragment)) return Verdict::fragment;  // RFC 4303 3.4.1
    MutableBytes esp = outer.payload();
    transit.outer = outer;

    // RFC 7296 2.23: any SA takes ESP both bare and in UDP, on port 4500 or on its own.
    transit.destination_port = nat_traversal_port;
    if (outer.protocol != protocol::esp) {
        if (seldom(outer.protocol != protocol::udp)) return Verdict::not_esp;
        if (const Verdict verdict = check_udp(esp); seldom(verdict != Verdict::ok)) return verdict;
        transit.source_port = esp.u16(0);
        transit.destination_port = esp.u16(2);
        esp = esp.from(udp_header_size);
    }
    transit.job.packet = esp;
    return Verdict::ok;
}

Verdict find_sa(Transit& transit, const SaDatabase& database, Sa* likely) {
    const Bytes esp = transit.job.packet;
    const uint16_t port = transit.destination_port;
    Sa* sa = nullptr;
    if (!seldom(esp.size() < esp_header_size))
        sa = likely != nullptr && likely->parameters.spi == esp.u32(0) ? likely : database.find_inbound(esp.u32(0));
    if (seldom(port != nat_traversal_port) &&
        (sa == nullptr || !sa->in_udp() || port != sa->parameters.local_udp_port))
        return Verdict::not_esp;
    if (seldom(sa == nullptr)) return esp.size() < esp_header_size ? Verdict::bad_length : Verdict::unknown_spi;
    transit.inbound = sa;
    return Verdict::ok;
}

Verdict admit(Transit& transit) {
    const Sa& sa = *transit.inbound;
    const MutableBytes esp = transit.job.packet;
    const size_t overhead = sa.keys->overhead;
    if (seldom(esp.size() < overhead + esp_trailer_size ||
               (sa.suite.cipher == Cipher::aes_cbc && (esp.size() - overhead) % IMB_AES_BLOCK_SIZE != 0))) {
        return Verdict::bad_length;
    }
    const uint64_t sequence = sa.keys->esn ? sa.window.extend(esp.u32(4)) : esp.u32(4);
    if (seldom(!sa.window.is_fresh(sequence))) return Verdict::replay;
    transit.job.prepare(*sa.keys, esp, sequence);
    return Verdict::ok;
}

Verdict accept(Transit& transit, SaGuard& guard) {
    if (seldom(!transit.job.authentic())) return Verdict::authentication;
    Sa& sa = *transit.inbound;
    const uint64_t sequence = transit.job.sequence;
    guard.hold(sa);
    if (seldom(!sa.window.accept(sequence))) return Verdict::replay;
    if (seldom(sequence <= sa.usage.sequence)) return Verdict::ok;
    sa.usage.sequence = sequence;

    // RFC 7296 2.23: only the newest authentic packet says where the peer is.
    if (transit.source_port != 0 && sa.in_udp() &&
        seldom(transit.source_port != sa.parameters.remote_udp_port ||
               transit.outer.source() != sa.outer.destination)) {
        transit.moved = sa.delivered() && sa.move_reminder.due();
        transit.new_source = transit.outer.source();
    }
    return Verdict::ok;
}

Verdict unwrap(Transit& transit, const SaDatabase& database, LastSearch& admitted) {
    const MutableBytes payload = transit.job.payload();
    const Bytes trailer = payload.last(esp_trailer_size);
    const size_t padding = trailer[0];
    const uint8_t next_header = trailer[1];
    if (seldom(padding + esp_trailer_size > payload.size())) return Verdict::bad_padding;
    const MutableBytes data = payload.first(payload.size() - esp_trailer_size - padding);
    uint8_t expected = 0;
    for (const uint8_t byte : payload.slice(data.size(), padding)) {  // RFC 4303 2.4
        if (seldom(byte != ++expected)) return Verdict::bad_padding;
    }
    if (seldom(next_header == protocol::none)) return Verdict::dummy;  // RFC 4303 2.6
    IpPacket inner;
    if (seldom(!inner.read(data) || next_header != ip_in_ip_protocol(inner.version)))
        return Verdict::bad_inner_packet;
    const bool repeated = admitted.flow.repeats(inner);
    transit.inner = inner;
    transit.packet = data.first(inner.bytes.size());  // RFC 4303 2.7: the rest is TFC padding

    Sa* sa = transit.inbound;
    if (!repeated || admitted.sa != sa) {
        admitted.sa = database.admits(*sa, transit.inner) ? sa : nullptr;
        if (seldom(admitted.sa == nullptr)) return Verdict::selector;
    }
    // A forwarded packet keeps its outer header, so its endpoint will do this.
    return sa->parameters.action == Action::forward ? Verdict::ok : merge_congestion_marks(transit);
}

Verdict account(Transit& transit, SaGuard& guard) {
    Sa& sa = *transit.inbound;
    guard.hold(sa);
    if (seldom(sa.rekey_due())) transit.inbound_rekey_due = sa.rekey_reminder.due();
    return sa.count(transit.packet.size()) ? Verdict::ok : Verdict::expired;
}

Verdict act(Transit& transit, const SaDatabase& database) {
    const Sa& sa = *transit.inbound;
    const Action action = sa.parameters.action;
    if (action != Action::forward && sa.parameters.clamp_mss != 0 && seldom(is_syn(transit.inner)))
        clamp_tcp_mss(transit.inner, sa.inner_mtu(sa.parameters.mtu));
    if (action == Action::terminate && !seldom(sa.fellowship != nullptr)) return Verdict::ok;
    transit.arrival_class = transit.outer.traffic_class();
    if (action == Action::terminate) return onward::from_client(transit, database);
    return action == Action::forward ? onward::forward(transit, database) : onward::relay(transit, database);
}

}  // namespace egw::esp::inbound
