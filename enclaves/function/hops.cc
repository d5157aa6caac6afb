#include "function/hops.hh"

#include "features/chains/flow_split.hh"
#include "wire/esp.hh"

namespace egw::function {
namespace {

constexpr size_t esp_headroom = esp_header_size + suites[hop_suite].iv_size;
constexpr size_t esp_overhead = esp_headroom + Gcm::tag_size;

std::array<uint8_t, 12> associated_data(uint32_t spi, uint64_t sequence) {
    std::array<uint8_t, 12> data;
    MutableBytes(data).set_u32(0, spi);
    MutableBytes(data).set_u64(4, sequence);
    return data;
}

}  // namespace

Hops::DirectionKeys::DirectionKeys(Bytes keys) {
    expect(keys.size() == suites[hop_suite].key_size);
    cipher.reset(new Gcm(keys.first(keys.size() - salt_size)));
    salt = keys.last(salt_size).u32(0);
}

Gcm::Nonce Hops::DirectionKeys::nonce(Bytes esp) const {
    Gcm::Nonce nonce{};
    MutableBytes(nonce).set_u32(0, salt);
    MutableBytes(nonce).set_u64(salt_size, esp.u64(esp_header_size));
    return nonce;
}

// A tunnel keeps its previous set of SAs too, for the packets that are on their way.
void Hops::add(const StageSaUpdate& sa_update) {
    std::list<ChainSas> added(1);
    ChainSas& chain_sas = added.front();
    chain_sas.tunnel = sa_update.tunnel;
    for (const size_t i : {0, 1}) {
        const StageSide& given_side = sa_update.sides[i];
        expect(given_side.split.instances != 0 && given_side.hop_sas.size() == given_side.split.instances);
        chain_sas.sides[i].split = given_side.split;
        for (const HopSa& hop_sa : given_side.hop_sas) {
            expect(hop_sa.spi != 0);
            chain_sas.sides[i].neighbours.push_back(std::make_unique<Neighbour>(hop_sa, chain_sas.sides[1 - i]));
        }
    }

    const auto same_tunnel = [&](const ChainSas& other) { return other.tunnel == chain_sas.tunnel; };
    const bool third = std::count_if(sa_sets_.begin(), sa_sets_.end(), same_tunnel) > 1;
    if (third || sa_sets_.size() == limits::chain_sa_sets) {
        const auto old = third ? std::find_if(sa_sets_.begin(), sa_sets_.end(), same_tunnel) : sa_sets_.begin();
        for (const Side& side : old->sides) {
            for (const auto& neighbour : side.neighbours) {
                Neighbour* const* found = by_spi_.find(neighbour->spi);
                if (found != nullptr && *found == neighbour.get()) by_spi_.erase(neighbour->spi);
            }
        }
        sa_sets_.erase(old);
    }
    sa_sets_.splice(sa_sets_.end(), added);
    own_ = sa_update.function.split.first.plus(sa_update.instance);
    split_ = sa_update.function.split.instances > 1;
    for (const Side& side : chain_sas.sides) {
        for (const auto& neighbour : side.neighbours) by_spi_[neighbour->spi] = neighbour.get();
    }
}

// Its neighbours are our own enclaves, and EnclaveESP checks the selectors at both ends of the chain.
Reason Hops::decapsulate(Packet& packet, HopContext& hop_context) {
    const MutableBytes outer = packet.bytes;
    if (unlikely(outer.size() < ipv4_header_size + esp_overhead + esp_trailer_size || outer[0] != 0x45 ||
                 outer[9] != protocol::esp))
        return Reason::unknown_sa;
    const MutableBytes esp = outer.from(ipv4_header_size);
    Neighbour* const* found = by_spi_.find(esp.u32(0));
    if (unlikely(found == nullptr)) return Reason::unknown_sa;
    Neighbour& from = **found;
    const uint64_t sequence = from.window.extend(esp.u32(4));
    if (unlikely(!from.window.is_fresh(sequence))) return Reason::replay;
    const MutableBytes payload = esp.slice(esp_headroom, esp.size() - esp_overhead);
    if (unlikely(!from.inbound.cipher->decrypt(from.inbound.nonce(esp), associated_data(from.spi, sequence),
                                               payload, payload, esp.last(Gcm::tag_size))))
        return Reason::authentication;
    from.window.accept(sequence);

    const size_t trailer = payload.last(esp_trailer_size)[0] + esp_trailer_size;
    if (unlikely(trailer > payload.size())) return Reason::malformed;
    packet.bytes = payload.first(payload.size() - trailer);
    packet.size = packet.bytes.size();
    hop_context = {outer, &from.onward, &from.window, sequence};

    // It may have come to another instance than the rest of its connection.
    IpPacket inner;
    const bool astray = split_ && inner.read_headers(packet.bytes) && inner.fragment &&
                        inner.protocol != protocol::udp && !is_icmp(inner.protocol) &&
                        (inner.protocol == protocol::tcp || inner.version == 6);
    return astray ? Reason::invalid : Reason::ok;
}

// The padding and the trailer stay as they came. So does the outer traffic class, which the host has seen.
Reason Hops::encapsulate(Packet& packet, const HopContext& hop_context) {
    const FlowSplit& split = hop_context.onward->split;
    const uint32_t instance = instance_for(split, packet.bytes);
    Neighbour& to = *hop_context.onward->neighbours[instance];
    if (unlikely(to.last_sent == ~uint64_t{0})) return Reason::exhausted;
    const uint64_t sequence = ++to.last_sent;

    const MutableBytes outer = hop_context.outer;
    const MutableBytes esp = outer.from(ipv4_header_size);
    const MutableBytes payload = esp.slice(esp_headroom, esp.size() - esp_overhead);
    write_ip_header(outer, {own_, split.first.plus(instance), 0, 0, protocol::esp}, sequence, outer.size(),
                    outer[1], false);
    esp.set_u32(0, to.spi);
    esp.set_u32(4, sequence);
    esp.set_u64(esp_header_size, sequence);
    to.outbound.cipher->encrypt(to.outbound.nonce(esp), associated_data(to.spi, sequence), payload, payload,
                                esp.last(Gcm::tag_size));
    packet.bytes = outer;
    packet.size = packet.changed = outer.size();
    packet.verdict = {};
    return Reason::ok;
}

}  // namespace egw::function
