#include "esp/onward.hh"

#include "common/flow_split.hh"
#include "wire/icmp.hh"

namespace egw::esp::onward {
namespace {

// Of the SAs to a stage's instances, the one for the packet's flow.
__attribute__((noinline)) Sa* to_instance(Sa* any, const IpPacket& packet, const SaDatabase& database) {
    const Address instance = instance_address(any->stage->first, instance_for(*any->stage, packet.bytes));
    return instance == any->parameters.remote ? any : database.find_outbound(packet, instance, any->leg);
}

Sa* next_hop(const Transit& transit, const SaDatabase& database) {
    const Sa& from = *transit.inbound;
    Sa* to = database.find_outbound(transit.inner, from.parameters.next_hop, from.leg);
    if (to != nullptr && to->stage) to = to_instance(to, transit.inner, database);
    return to != nullptr && from.serves(transit.inner.destination()) && to->serves(transit.inner.source())
               ? to
               : nullptr;
}

// The error comes from the packet's destination, since the sender's selectors would admit no address of ours. It
// is no longer than what arrived, so it fits wherever that did. Manual SAs have no way back.
__attribute__((noinline, cold)) bool answer(Transit& transit, const SaDatabase& database, IcmpError kind) {
    const IpHeader inner = transit.inner.header();
    if (transit.inbound->leg == 0 || !may_answer(transit.inner.bytes, inner) || inner.destination.multicast())
        return false;
    uint8_t bytes[max_icmp_error_size];
    const MutableBytes room(bytes, std::min<size_t>(sizeof bytes, transit.outer.bytes.size()));
    IpPacket error;
    if (!error.read(room.first(write_icmp_error(room, inner.destination, transit.inner.bytes, inner, kind))))
        return false;
    Sa* back = database.find_outbound(error, {}, opposite(transit.inbound->leg));
    if (back != nullptr && back->stage) back = to_instance(back, error, database);
    if (back == nullptr) return false;

    transit.inner = error;
    transit.inner.bytes = transit.frame.slice(limits::esp_lead, error.bytes.size());
    transit.inner.bytes.set(0, error.bytes);
    transit.outbound = back;
    return true;
}

// What is too big and gets no answer is fragmented.
bool answer_too_big(Transit& transit, const SaDatabase& database, size_t inner_mtu) {
    const IpPacket& inner = transit.inner;
    const size_t most = inner.version == 6 ? std::max<size_t>(inner_mtu, limits::min_ipv6_mtu) : inner_mtu;
    return inner.bytes.size() > most && inner.dont_fragment() &&
           answer(transit, database, IcmpError::too_big(most));
}

bool is_client(const Address& address, const Fellowship& fellowship) {
    return std::any_of(fellowship.clients.begin(), fellowship.clients.end(),
                       [&](const Selector& subnet) { return subnet.has(address); });
}

}  // namespace

__attribute__((noinline, flatten)) Verdict forward(Transit& transit, const SaDatabase& database) {
    const IpPacket& outer = transit.outer;
    if (outer.version != transit.inner.version) return Verdict::refused;
    const bool delivered = transit.inbound->delivered();
    if (delivered) {  // only to an endpoint, whose hop knows the way there
        const Sa* hop = next_hop(transit, database);
        if (hop == nullptr) return Verdict::no_sa;
        transit.mtu = hop->path_mtu.load(std::memory_order_relaxed);
        if (answer_too_big(transit, database, transit.inbound->inner_mtu(transit.mtu))) return Verdict::ok;
    }
    transit.packet = outer.bytes;
    const Address destination = transit.inner.destination();
    const MutableBytes payload = outer.payload();
    if (outer.protocol == protocol::udp && payload.u16(6) != 0)
        payload.set_u16(6,
                        Checksum::resume(payload.u16(6)).remove(outer.destination()).add(destination).udp_field());
    set_destination(outer, destination);

    // The peer could make nothing of an error about the new address.
    if (delivered && outer.version == 4 && outer.dont_fragment()) allow_fragments(outer, transit.job.sequence);
    return Verdict::ok;
}

// The graph cannot see this hop's TTL, so it is spent here: once, and with a chain as the packet leaves that.
__attribute__((noinline, flatten)) Verdict relay(Transit& transit, const SaDatabase& database) {
    Sa* to = next_hop(transit, database);
    if (to == nullptr) return Verdict::no_sa;
    if (to->stage) {
        transit.outbound = to;
        return Verdict::ok;
    }
    if (transit.inner.hop_limit() <= 1)
        return answer(transit, database, IcmpError::time_exceeded()) ? Verdict::ok : Verdict::refused;
    if (answer_too_big(transit, database, to->inner_mtu(to->path_mtu.load(std::memory_order_relaxed))))
        return Verdict::ok;
    set_hop_limit(transit.inner, transit.inner.hop_limit() - 1);
    transit.outbound = to;
    return Verdict::ok;
}

// Another application may have another chain, so only its own honours the mark.
__attribute__((noinline)) Verdict from_client(Transit& transit, const SaDatabase& database) {
    const IpPacket& inner = transit.inner;
    const Fellowship& fellowship = *transit.inbound->fellowship;
    const bool between_clients = is_client(inner.destination(), fellowship);
    if (!between_clients || !fellowship.application.has(inner.destination())) set_mark(inner, false);
    if (!between_clients) return Verdict::ok;
    Sa* to = database.find_outbound(inner);
    if (to == nullptr || to->fellowship == nullptr || inner.hop_limit() <= 1) return Verdict::refused;
    set_hop_limit(inner, inner.hop_limit() - 1);
    transit.outbound = to;
    return Verdict::ok;
}

__attribute__((noinline)) bool admit_to_client(Transit& transit) {
    set_mark(transit.inner, false);
    return !is_client(transit.inner.source(), *transit.outbound->fellowship);
}

}  // namespace egw::esp::onward
