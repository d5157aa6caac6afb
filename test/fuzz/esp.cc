// ESP, and the IP around and within it. A tag's low four bits choose among SAs, the next three say what is done
// with the packet, and the top one has it mended first.
#include "../unit/ike/network.hh"
#include "host/path_mtu.hh"
#include "ip/reassembly.hh"
#include "target.hh"

namespace egw::fuzz {
namespace {

enum class EspStep { arrive, loop, authentic, authentic_with_trailer, protect, from_vm, reassemble, damage };

host::ManualSa varied(host::ManualSa sa, size_t number) {
    SaParameters& its = sa.parameters;
    const bool inbound = its.direction == Direction::in;
    its.esn = number % 2;
    its.clamp_mss = number >= std::size(suites);
    if (number % 3 == 1) its.local_udp_port = its.remote_udp_port = nat_traversal_port;
    if (number % 4 == 3) {
        (inbound ? its.remote : its.local) = host::parse_address("2001:db8::1");
        (inbound ? its.local : its.remote) = host::parse_address("2001:db8::2");
    }
    (inbound ? sa.remote : sa.local) = host::parse_selectors("10.1.0.0/16 fd01::/16");
    (inbound ? sa.local : sa.remote) = host::parse_selectors(
        number % 5 != 4 ? "10.2.0.0/16 fd02::/16" : "10.2.0.0/24[udp/53] 10.2.0.0/16[tcp/1-1023] fd02::/16[58]");
    return sa;
}

// Its own peer.
test::Gateway& looped(size_t number) {
    static std::map<size_t, test::Gateway> gateways;
    const auto [entry, fresh] = gateways.try_emplace(number);
    const char* suite = suites[number % std::size(suites)].name;
    for (const auto make : {test::sending, test::receiving})
        check(!fresh || entry->second.add(varied(make(0x1001, 7, suite), number)) == Status::ok, "an SA");
    return entry->second;
}

// A too-big error may get another source address, and so other checksums.
bool same_too_big_error(Bytes one, Bytes other) {
    IpHeader first;
    IpHeader second;
    if (!parse_ip_packet(one, first) || !parse_ip_packet(other, second)) return false;
    const auto is_too_big = [](Bytes packet, const IpHeader& header) {
        return is_icmp(header.protocol) && packet.size() >= header.payload_offset + icmp_header_size &&
               packet.u16(header.payload_offset) == (header.version() == 4 ? fragmentation_needed : packet_too_big);
    };
    return is_too_big(one, first) && is_too_big(other, second) && first.destination == second.destination &&
           same(one.from(first.payload_offset + 4), other.from(second.payload_offset + 4));
}

Buffer receive_once(size_t number, const Buffer& esp) {
    const test::Result back = looped(number).decapsulate(esp);
    check(back.verdict == Verdict::ok, "what was sent is received");
    check(looped(number).decapsulate(esp).verdict == Verdict::replay, "it is received once");
    return back.packet;
}

// The ESP packets of an inner packet's fragments lie one after another.
Buffer receive_payload_of_fragments(size_t number, Bytes sent) {
    Buffer payload;
    for (IpHeader outer; !sent.empty(); sent = sent.from(outer.total_size)) {
        check(parse_ip_packet(sent, outer), "each fragment has an outer header");
        Buffer fragment = receive_once(number, copy_of(sent.first(outer.total_size)));
        IpPacket inner;
        check(inner.read(fragment) && inner.fragment, "each part is a fragment");
        payload = join(payload, inner.payload());
    }
    return payload;
}

void loop(size_t number, const Buffer& packet) {
    const test::Result sent = looped(number).encapsulate(packet);
    if (sent.verdict != Verdict::ok) return check(sent.packet == packet, "a reject is left as it was");
    IpHeader inner;
    IpHeader outer;
    check(parse_ip_packet(packet, inner) && parse_ip_packet(sent.packet, outer), "only IP is sent");
    const Bytes original = Bytes(packet).first(inner.total_size);
    const bool clamps_mss = number >= std::size(suites);
    if (outer.total_size < sent.packet.size()) {
        const Buffer payload = receive_payload_of_fragments(number, sent.packet);
        check(payload.size() == original.size() - inner.payload_offset, "the fragments have the packet's size");
        return check(clamps_mss || same(payload, original.from(inner.payload_offset)),
                     "the fragments have the packet's payload");
    }
    const Buffer back = receive_once(number, sent.packet);
    check(back.size() == original.size(), "the packet keeps its size");
    check(clamps_mss || same(back, original) || same_too_big_error(back, original),
          "encap and then decap changes nothing");
}

// Whatever it holds, by OpenSSL, for an SA with each action.
void send_authentic(size_t number, Bytes payload) {
    static test::Gateway gateway;
    static uint32_t sequence = 0;
    for (uint8_t action = 0; sequence == 0 && action < 3; ++action) {
        host::ManualSa sa = varied(test::receiving(0x1000 + action, 0), 12);
        sa.parameters.action = Action{action};
        if (Action{action} == Action::forward) sa.local.pop_back();  // IPv6
        if (Action{action} == Action::relay) sa.parameters.next_hop = host::parse_address("192.0.2.2");
        check(gateway.add(sa) == Status::ok, "an inbound SA");
    }
    check(sequence != 0 || gateway.add(varied(test::sending(0x2000, 9), 12)) == Status::ok, "the next hop's");

    const Buffer header = encode(static_cast<uint32_t>(0x1000 + number % 3), ++sequence);
    const Buffer iv = encode(uint64_t{sequence});
    const Buffer outer = {
        0x45, static_cast<uint8_t>(number / 3), 0, 0, 0, 0, 0, 0, 64, 50, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2};
    const Buffer packet = mended(join(
        outer, header, iv, crypto::aead_encrypt("AES-256-GCM", Buffer(32), join(Buffer(4), iv), header, payload)));
    const test::Result result = gateway.decapsulate(packet);
    check(result.verdict != Verdict::authentication, "the ICV is right");
    check(result.verdict == Verdict::ok || result.packet == packet, "a reject is left as it was");
}

test::Network& protecting(size_t number) {
    static std::map<size_t, test::Network> networks;
    if (!networks.contains(number % 2)) {
        test::Plan plan = test::Plan(1).protect(number % 2 == 0 ? Action::relay : Action::forward);
        plan.inside_mtu = 1280;
        networks.try_emplace(number % 2, plan).first->second.connect();
    }
    return networks.at(number % 2);
}

void check_protected(const test::Result& result) {
    check(result.verdict != Verdict::ok || result.packet[9] == protocol::esp ||
              Bytes(result.packet).u16(ipv4_header_size + 2) == nat_traversal_port,
          "only ESP leaves a protected tunnel");
}

void run_esp(const Records& input) {
    Reassembly reassembly;
    Reassembly::Time now;
    for (const auto& [tag, data] : input) {
        const size_t number = tag & 15;
        const Buffer packet = tag >= 128 ? mended(data) : data;
        switch (static_cast<EspStep>(tag >> 4 & 7)) {
            case EspStep::arrive:
                host::read_too_big(packet);
                check(looped(number).decapsulate(packet).packet == packet, "a forgery is left as it was");
                break;
            case EspStep::loop:
                loop(number, packet);
                break;
            case EspStep::authentic:
                send_authentic(number, data);
                break;
            case EspStep::authentic_with_trailer:
                send_authentic(number, join(packet, Buffer{0, ip_in_ip_protocol(number_at(packet, 0) >> 4)}));
                break;
            case EspStep::protect:
                check_protected(protecting(number).pass(protecting(number).two, packet));
                break;
            case EspStep::from_vm:
                if (const test::Result sent = protecting(number).one.vms["vm1"].esp->encapsulate(packet);
                    sent.verdict == Verdict::ok)
                    check_protected(protecting(number).one.esp->decapsulate(sent.packet));
                break;
            case EspStep::reassemble:
                if (Reassembly::is_fragment(packet)) reassembly.add(packet, now += std::chrono::seconds(number));
                break;
            case EspStep::damage:
                looped(number).decapsulate(
                    mended(patched(looped(number).encapsulate(test::datagram()).packet, data)));
        }
    }
}

const bool esp_added = add_target("esp", {run_esp});

}  // namespace
}  // namespace egw::fuzz
