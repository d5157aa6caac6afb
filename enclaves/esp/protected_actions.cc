#include "esp/protected_actions.hh"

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

}  // namespace

__attribute__((noinline, flatten)) Verdict forward(PacketContext& context, const SaDatabase& database) {
    const IpPacket& outer = context.outer;
    if (outer.version != context.inner.version) return Verdict::refused;
    const bool delivered = context.inbound->delivered();
    if (delivered) {  // only to a holder of the SA, whose own SA knows the way there
        const Sa* hop = next_hop(context, database);
        if (hop == nullptr) return Verdict::no_sa;
        context.mtu = hop->path_mtu.load(std::memory_order_relaxed);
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

// Trust rule 8: a tenant's packet goes on whatever its TTL, size and DF bit, since the host would see a drop or an
// ICMP error. It cannot loop, because a hop serves only the one address at which it ends.
__attribute__((noinline, flatten)) Verdict relay(PacketContext& context, const SaDatabase& database) {
    Sa* to = next_hop(context, database);
    if (to == nullptr) return Verdict::no_sa;
    const IpPacket& inner = context.inner;
    if (to->extension == nullptr || !to->extension->internal_hop) {
        if (!lower_hop_limit(inner) && !context.inbound->delivered()) return Verdict::refused;

        // The host can mark a packet CE, and the peer would then drop it unless it is ECN-capable (RFC 6040 4.2).
        if (to->tunnel != 0 && unlikely((inner.traffic_class() & ecn::mask) != ecn::not_ect))
            set_traffic_class(inner, inner.traffic_class() & ~ecn::mask);
    }
    context.outbound = to;
    return Verdict::ok;
}

}  // namespace egw::esp::protected_actions
