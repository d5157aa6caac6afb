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
    const uint8_t outer = transit.outer.traffic_class & ecn::mask;
    const uint8_t inner = transit.inner.traffic_class & ecn::mask;
    if (inner == ecn::not_ect) return outer == ecn::ce ? Verdict::congestion : Verdict::ok;
    if (inner != ecn::ce && inner != outer && (outer == ecn::ce || outer == ecn::ect1)) {
        set_traffic_class(transit.packet, transit.inner, (transit.inner.traffic_class & ~ecn::mask) | outer);
    }
    return Verdict::ok;
}

}  // namespace

Verdict identify(Transit& transit, const SaDatabase& database) {
    IpHeader& outer = transit.outer;
    if (!parse_ip_packet(transit.packet, outer)) return Verdict::bad_ip_header;
    if (outer.fragment) return Verdict::fragment;  // RFC 4303 3.4.1
    transit.packet = transit.packet.first(outer.total_size);
    MutableBytes esp = transit.packet.from(outer.payload_offset);

    // RFC 7296 2.23: any SA takes ESP both bare and in UDP, on port 4500 or on its own.
    uint16_t port = nat_traversal_port;
    transit.source_port = 0;
    if (outer.protocol == protocol::udp) {
        if (const Verdict verdict = check_udp(esp); verdict != Verdict::ok) return verdict;
        transit.source_port = esp.u16(0);
        port = esp.u16(2);
        esp = esp.from(udp_header_size);
    } else if (outer.protocol != protocol::esp) {
        return Verdict::not_esp;
    }
    Sa* sa = esp.size() >= esp_header_size ? database.find_inbound(esp.u32(0)) : nullptr;
    if (port != nat_traversal_port && (sa == nullptr || !sa->in_udp() || port != sa->parameters.local_udp_port)) {
        return Verdict::not_esp;
    }
    if (sa == nullptr) return esp.size() < esp_header_size ? Verdict::bad_length : Verdict::unknown_spi;
    transit.inbound = sa;
    transit.job.packet = esp;
    return Verdict::ok;
}

Verdict admit(Transit& transit) {
    const Sa& sa = *transit.inbound;
    CipherJob& job = transit.job;
    const uint32_t low = job.packet.u32(4);
    prepare_job(job, sa, job.packet, sa.parameters.esn != 0 ? sa.window.extend(low) : low);
    if (job.packet.size() < esp_header_size + sa.suite.iv_size + esp_trailer_size + sa.suite.icv_size) {
        return Verdict::bad_length;
    }
    if (sa.suite.cipher == Cipher::aes_cbc && job.payload().size() % IMB_AES_BLOCK_SIZE != 0)
        return Verdict::bad_length;
    return sa.window.is_fresh(job.sequence) ? Verdict::ok : Verdict::replay;
}

Verdict accept(Transit& transit, SaGuard& guard) {
    if (!transit.job.succeeded) return Verdict::authentication;
    Sa& sa = *transit.inbound;
    guard.hold(sa);
    if (!sa.window.accept(transit.job.sequence)) return Verdict::replay;
    if (transit.job.sequence <= sa.usage.sequence) return Verdict::ok;
    sa.usage.sequence = transit.job.sequence;

    // RFC 7296 2.23: only the newest authentic packet says where the peer is.
    if (transit.source_port != 0 && sa.delivered() && sa.in_udp() &&
        (transit.source_port != sa.parameters.remote_udp_port || transit.outer.source != sa.parameters.remote)) {
        transit.moved = sa.move_reminder.due();
    }
    return Verdict::ok;
}

Verdict unwrap(Transit& transit) {
    const MutableBytes payload = transit.job.payload();
    const Bytes trailer = payload.last(esp_trailer_size);
    const size_t padding = trailer[0];
    if (padding + esp_trailer_size > payload.size()) return Verdict::bad_padding;
    const MutableBytes data = payload.first(payload.size() - esp_trailer_size - padding);
    for (size_t i = 0; i < padding; ++i) {  // RFC 4303 2.4
        if (payload[data.size() + i] != i + 1) return Verdict::bad_padding;
    }
    if (trailer[1] == protocol::none) return Verdict::dummy;  // RFC 4303 2.6
    if (!parse_ip_packet(data, transit.inner) || trailer[1] != ip_in_ip_protocol(transit.inner.version())) {
        return Verdict::bad_inner_packet;
    }
    transit.packet = data.first(transit.inner.total_size);  // RFC 4303 2.7: the rest is TFC padding

    const Sa& sa = *transit.inbound;
    const Flow flow = flow_of(transit.packet, transit.inner);
    if (!matches(sa.remote_selectors, flow, flow.source) || !matches(sa.local_selectors, flow, flow.destination)) {
        return Verdict::selector;
    }
    // A forwarded packet keeps its outer header, so its endpoint will do this.
    return sa.parameters.action == Action::forward ? Verdict::ok : merge_congestion_marks(transit);
}

Verdict account(Transit& transit, SaGuard& guard) {
    Sa& sa = *transit.inbound;
    guard.hold(sa);
    if (sa.rekey_due()) transit.inbound_rekey_due = sa.rekey_reminder.due();
    return sa.count(transit.packet.size()) ? Verdict::ok : Verdict::expired;
}

Verdict act(Transit& transit, const SaDatabase& database) {
    const Sa& sa = *transit.inbound;
    if (sa.parameters.action == Action::forward) return onward::forward(transit, database);
    if (transit.inner.protocol == protocol::tcp && sa.parameters.clamp_mss != 0)
        clamp_tcp_mss(transit.packet, transit.inner, sa.inner_mtu(sa.parameters.mtu));
    return sa.parameters.action == Action::relay ? onward::relay(transit, database) : Verdict::ok;
}

}  // namespace egw::esp::inbound
