#include "client/paths.hh"

namespace egw::client {

std::optional<IpPacket> Paths::open(const esp::SaDatabase& database, MutableBytes room, size_t size) {
    const Outcome outcome = worker_->process_inside(Operation::decapsulate, database, room, size);
    IpPacket inner;
    if (outcome.verdict != Verdict::ok || !inner.read(room.first(outcome.size))) return std::nullopt;
    return inner;
}

bool Paths::seal(const esp::SaDatabase& database, MutableBytes room, size_t size) {
    const Outcome outcome = worker_->process_inside(Operation::encapsulate, database, room, size);
    if (outcome.verdict != Verdict::ok) return false;
    IpPacket packet;
    for (MutableBytes rest = room.first(outcome.size); packet.read(rest); rest = rest.from(packet.bytes.size())) {
        if (!outbox_.add(Cargo::esp, packet.bytes)) return false;
    }
    return true;
}

bool Paths::among_fellows(const IpPacket& packet) const {
    return chain->inspect_once && application && application->has(packet.source()) &&
           application->has(packet.destination());
}

// A stage cannot tell which end a packet came from but by its addresses, so those are checked before the chain.
bool Paths::send(Bytes plain) {
    IpPacket packet;
    const MutableBytes room(sending_);
    room.set(0, plain);
    if (!packet.read(room.first(plain.size()))) return false;
    if (chain && (packet.source() == packet.destination() || !tunnel.by_selector().find(esp::flow_of(packet))))
        return false;
    set_mark(packet, false);
    const bool direct = !chain || (among_fellows(packet) && packet.destination() < packet.source());
    return seal(direct ? tunnel : chain->near, room, packet.bytes.size());
}

// Only hops to stages are ESP without UDP.
std::optional<Bytes> Paths::receive(MutableBytes room, size_t size) {
    const auto passed_on = [](bool sealed) { return sealed ? std::optional(Bytes()) : std::nullopt; };
    if (!chain || room[9] != protocol::esp) {
        const std::optional<IpPacket> packet = open(tunnel, room, size);
        if (!packet) return std::nullopt;
        const bool inspected = !chain || (is_marked(*packet) && among_fellows(*packet));
        set_mark(*packet, false);
        return inspected ? Bytes(packet->bytes) : passed_on(seal(chain->far, room, packet->bytes.size()));
    }
    if (const std::optional<IpPacket> packet = open(chain->near, room, size)) return Bytes(packet->bytes);
    const std::optional<IpPacket> packet = open(chain->far, room, size);
    if (!packet) return std::nullopt;
    set_mark(*packet, among_fellows(*packet) && packet->source() < packet->destination());
    return passed_on(seal(tunnel, room, packet->bytes.size()));
}

std::optional<Attachment> Paths::attachment() const {
    std::optional<Attachment> found;
    for (const auto& [id, sa] : tunnel.all()) {
        const auto mtu = static_cast<uint32_t>(sa->inner_mtu(sa->parameters.mtu));
        if (!sa->inbound()) found = Attachment{sa->first_local.prefix, std::min(mtu, found ? found->mtu : mtu)};
    }
    return found;
}

}  // namespace egw::client
