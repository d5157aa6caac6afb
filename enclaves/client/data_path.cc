#include "client/data_path.hh"

namespace egw::client {

std::optional<IpPacket> DataPath::decapsulate(const esp::SaDatabase& database, MutableBytes room, size_t size) {
    const Outcome outcome = worker_->process_inside(Operation::decapsulate, database, room, size);
    IpPacket inner;
    if (outcome.verdict != Verdict::ok || !inner.read(room.first(outcome.size))) return std::nullopt;
    return inner;
}

bool DataPath::encapsulate(const esp::SaDatabase& database, MutableBytes room, size_t size) {
    const Outcome outcome = worker_->process_inside(Operation::encapsulate, database, room, size);
    if (outcome.verdict != Verdict::ok) return false;
    IpPacket packet;
    for (MutableBytes rest = room.first(outcome.size); packet.read(rest); rest = rest.from(packet.bytes.size())) {
        if (!output_queue_.add(OutputType::esp, packet.bytes)) return false;
    }
    return true;
}

bool DataPath::within_application(const IpPacket& packet) const {
    return chain->inspect_once && application && application->has(packet.source()) &&
           application->has(packet.destination());
}

// A stage cannot tell which end a packet came from but by its addresses, so those are checked before the chain.
bool DataPath::send(Bytes plain) {
    IpPacket packet;
    const MutableBytes room(sending_);
    room.set(0, plain);
    if (!packet.read(room.first(plain.size()))) return false;
    if (chain && (packet.source() == packet.destination() || !tunnel.by_selector().find(esp::flow_of(packet))))
        return false;
    set_reserved_flag(packet, false);
    const bool direct = !chain || (within_application(packet) && packet.destination() < packet.source());
    return encapsulate(direct ? tunnel : chain->near, room, packet.bytes.size());
}

// Only hops to stages are ESP without UDP.
std::optional<Bytes> DataPath::receive(MutableBytes room, size_t size) {
    const auto passed_on = [](bool sent) { return sent ? std::optional(Bytes()) : std::nullopt; };
    if (!chain || room[9] != protocol::esp) {
        const std::optional<IpPacket> packet = decapsulate(tunnel, room, size);
        if (!packet) return std::nullopt;
        const bool inspected = !chain || (has_reserved_flag(*packet) && within_application(*packet));
        set_reserved_flag(*packet, false);
        return inspected ? Bytes(packet->bytes) : passed_on(encapsulate(chain->far, room, packet->bytes.size()));
    }
    if (const std::optional<IpPacket> packet = decapsulate(chain->near, room, size)) return Bytes(packet->bytes);
    const std::optional<IpPacket> packet = decapsulate(chain->far, room, size);
    if (!packet) return std::nullopt;
    set_reserved_flag(*packet, within_application(*packet) && packet->source() < packet->destination());
    return passed_on(encapsulate(tunnel, room, packet->bytes.size()));
}

std::optional<InterfaceConfig> DataPath::interface_config() const {
    std::optional<InterfaceConfig> found;
    for (const auto& [id, sa] : tunnel.all()) {
        const auto mtu = static_cast<uint32_t>(sa->inner_mtu(sa->parameters.mtu));
        if (!sa->inbound())
            found = InterfaceConfig{sa->local_selectors.front().prefix, std::min(mtu, found ? found->mtu : mtu)};
    }
    return found;
}

}  // namespace egw::client
