#include "esp/onward.hh"

#include "wire/icmp.hh"

namespace egw::esp::onward {
namespace {

Sa* next_hop(const Transit& transit, const SaDatabase& database) {
    const Sa& from = *transit.inbound;
    Sa* to = database.find_outbound(flow_of(transit.packet, transit.inner), from.parameters.next_hop, from.leg);
    return to != nullptr && from.serves(transit.inner.destination) && to->serves(transit.inner.source) ? to
                                                                                                       : nullptr;
}

// The error comes from the packet's destination, since the sender's selectors would admit no address of ours. It
// is no longer than what arrived, so it fits wherever that did. Manual SAs have no way back.
__attribute__((noinline, cold)) bool answer(Transit& transit, const SaDatabase& database,
                                            std::optional<uint16_t> mtu) {
    const IpHeader& inner = transit.inner;
    if (transit.inbound->leg == 0 || !may_answer(transit.packet, inner) || inner.destination.multicast())
        return false;
    uint8_t bytes[max_icmp_error_size];
    const MutableBytes room(bytes, std::min<size_t>(sizeof bytes, transit.outer.total_size));
    const Bytes error = room.first(write_icmp_error(room, inner.destination, transit.packet, inner, mtu));
    IpHeader header;
    Sa* back = parse_ip_packet(error, header)
                   ? database.find_outbound(flow_of(error, header), {}, opposite(transit.inbound->leg))
                   : nullptr;
    if (back == nullptr) return false;

    transit.packet = transit.frame.slice(limits::esp_lead, error.size());
    transit.packet.set(0, error);
    transit.inner = header;
    transit.outbound = back;
    return true;
}

// What is too big and gets no answer is fragmented after encryption.
bool answer_too_big(Transit& transit, const SaDatabase& database, size_t inner_mtu) {
    const IpHeader& inner = transit.inner;
    const size_t most = inner.version() == 6 ? std::max<size_t>(inner_mtu, limits::min_ipv6_mtu) : inner_mtu;
    return inner.total_size > most && inner.dont_fragment && answer(transit, database, most);
}

}  // namespace

Verdict forward(Transit& transit, const SaDatabase& database) {
    IpHeader& outer = transit.outer;
    if (outer.version() != transit.inner.version()) return Verdict::refused;
    const bool delivered = transit.inbound->delivered();
    if (delivered) {  // only to an endpoint, whose hop knows the way there
        const Sa* hop = next_hop(transit, database);
        if (hop == nullptr) return Verdict::no_sa;
        transit.mtu = hop->path_mtu.load(std::memory_order_relaxed);
        if (answer_too_big(transit, database, transit.inbound->inner_mtu(transit.mtu))) return Verdict::ok;
    }
    transit.packet = transit.original;
    const MutableBytes payload = transit.packet.from(outer.payload_offset);
    if (outer.protocol == protocol::udp && payload.u16(6) != 0) {
        Checksum sum = Checksum::resume(payload.u16(6)).remove(outer.destination);
        payload.set_u16(6, sum.add(transit.inner.destination).udp_field());
    }
    set_destination(transit.packet, outer, transit.inner.destination);

    // The peer could make nothing of an error about the new address.
    if (delivered && outer.version() == 4 && outer.dont_fragment)
        allow_fragments(transit.packet, outer, transit.job.sequence);
    return Verdict::ok;
}

// The graph cannot see this hop's TTL, so it is spent here.
Verdict relay(Transit& transit, const SaDatabase& database) {
    Sa* to = next_hop(transit, database);
    if (to == nullptr) return Verdict::no_sa;
    if (transit.inner.hop_limit <= 1)
        return answer(transit, database, std::nullopt) ? Verdict::ok : Verdict::refused;
    if (answer_too_big(transit, database, to->inner_mtu(to->path_mtu.load(std::memory_order_relaxed))))
        return Verdict::ok;
    set_hop_limit(transit.packet, transit.inner, transit.inner.hop_limit - 1);
    transit.outbound = to;
    return Verdict::ok;
}

}  // namespace egw::esp::onward
