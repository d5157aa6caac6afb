#include "esp/protected_actions.hh"

#include "wire/icmp.hh"

namespace egw::esp::protected_actions {
namespace {

Sa* choose(Sa* found, const IpPacket& packet, const SaDatabase& database) {
    return found != nullptr && found->extension ? found->extension->choose_next_hop(*found, packet, database)
                                                : found;
}

Sa* next_hop(const PacketContext& context, const SaDatabase& database) {
    const Sa& from = *context.inbound;
    Sa* to = choose(database.find_outbound(context.inner, from.parameters.next_hop, from.path_id), context.inner,
                    database);
    return to != nullptr && from.serves(context.inner.destination()) && to->serves(context.inner.source())
               ? to
               : nullptr;
}

// The error comes from the packet's destination, since the sender's selectors would admit no address of ours. It
// is no longer than what arrived, so it fits wherever that did. An SA with no path ID has no way back.
__attribute__((noinline, cold)) bool send_icmp_error(PacketContext& context, const SaDatabase& database,
                                                     IcmpError kind) {
    const IpHeader inner = context.inner.header();
    if (context.inbound->path_id == 0 || !may_answer(context.inner.bytes, inner) || inner.destination.multicast())
        return false;
    uint8_t bytes[max_icmp_error_size];
    const MutableBytes room(bytes, std::min<size_t>(sizeof bytes, context.outer.bytes.size()));
    IpPacket error;
    if (!error.read(room.first(write_icmp_error(room, inner.destination, context.inner.bytes, inner, kind))))
        return false;
    Sa* back = choose(database.find_outbound(error, {}, reverse_path(context.inbound->path_id)), error, database);
    if (back == nullptr) return false;

    context.inner = error;
    context.inner.bytes = context.frame.slice(limits::esp_headroom, error.bytes.size());
    context.inner.bytes.set(0, error.bytes);
    context.outbound = back;
    return true;
}

// What is too big and gets no answer is fragmented.
bool send_too_big(PacketContext& context, const SaDatabase& database, size_t inner_mtu) {
    const IpPacket& inner = context.inner;
    const size_t most = inner.version == 6 ? std::max<size_t>(inner_mtu, limits::min_ipv6_mtu) : inner_mtu;
    return inner.bytes.size() > most && inner.dont_fragment() &&
           send_icmp_error(context, database, IcmpError::too_big(most));
}

}  // namespace

__attribute__((noinline, flatten)) Verdict forward(PacketContext& context, const SaDatabase& database) {
    const IpPacket& outer = context.outer;
    if (outer.version != context.inner.version) return Verdict::refused;
    const bool delivered = context.inbound->delivered();
    if (delivered) {  // only to a holder of the SA, whose own SA knows the way there
        const Sa* hop = next_hop(context, database);
        if (hop == nullptr) return Verdict::no_sa;
        context.mtu = hop->path_mtu.load(std::memory_order_relaxed);
        if (send_too_big(context, database, context.inbound->inner_mtu(context.mtu))) return Verdict::ok;
    }
    context.packet = outer.bytes;
    const Address destination = context.inner.destination();
    const MutableBytes payload = outer.payload();
    if (outer.protocol == protocol::udp && payload.u16(6) != 0)
        payload.set_u16(6,
                        Checksum::resume(payload.u16(6)).remove(outer.destination()).add(destination).udp_field());
    set_destination(outer, destination);

    // The peer could make nothing of an error about the new address.
    if (delivered && outer.version == 4 && outer.dont_fragment()) allow_fragments(outer, context.job.sequence);
    return Verdict::ok;
}

// The graph cannot see this hop's TTL, so it is spent here.
__attribute__((noinline, flatten)) Verdict relay(PacketContext& context, const SaDatabase& database) {
    Sa* to = next_hop(context, database);
    if (to == nullptr) return Verdict::no_sa;
    if (to->extension && to->extension->internal_hop) {
        context.outbound = to;
        return Verdict::ok;
    }
    if (context.inner.hop_limit() <= 1)
        return send_icmp_error(context, database, IcmpError::time_exceeded()) ? Verdict::ok : Verdict::refused;
    if (send_too_big(context, database, to->inner_mtu(to->path_mtu.load(std::memory_order_relaxed))))
        return Verdict::ok;
    set_hop_limit(context.inner, context.inner.hop_limit() - 1);
    context.outbound = to;
    return Verdict::ok;
}

}  // namespace egw::esp::protected_actions
