// The fast path gives what the general path gives: the same bytes, outcomes, events and counters.
#include <random>

#include "esp/worker.hh"
#include "host.hh"

namespace egw::test {
namespace {

using esp::Sa;
using esp::Worker;
using Random = std::mt19937_64;

bool one_in(Random& random, unsigned count) {
    return random() % count == 0;
}

// SA n is for 10.2.n.0/24. Most are the common case, and each of the others differs from that in one way.
struct Variant {
    Variant(uint32_t n, Random& random)
        : sa(sending(0x100 + n, n + 1, one_in(random, 2) ? "aes128gcm16" : "aes256gcm16")) {
        SaParameters& given = sa.parameters;
        const std::string subnet = "10.2." + std::to_string(n) + ".0/24";
        sa.remote = host::parse_selectors(subnet);
        given.esn = one_in(random, 2) ? 1 : 0;
        if (given.esn != 0) given.first_sequence = 0xffffff00;
        if (one_in(random, 2)) given.local_udp_port = given.remote_udp_port = nat_traversal_port;
        switch (random() % 32) {
            case 0:
                given.suite = host::parse_suite("chacha20poly1305");
                break;
            case 1:
                given.dscp = 10;
                break;
            case 2:
                given.dont_fragment = DontFragment::set;
                break;
            case 3:
                given.mtu = 600;
                break;
            case 4:
                given.byte_limit = 20'000;
                break;
            case 5:
                given.first_sequence = given.sequence_limit() - 280;
                break;
            case 6:
                rekey_sequence = given.first_sequence + 280;
                break;
            case 7:
                rekey_bytes = limits::batch * limits::packet_size + 10'000;
                break;
            case 8:
                given.local_udp_port = given.remote_udp_port = 4501;
                break;
            case 9:
                sa.remote = host::parse_selectors(subnet + "[udp/1]");
                break;
            case 10:
                given.local = host::parse_address("2001:db8::1");
                given.remote = host::parse_address("2001:db8::2");
                break;
            case 11:
                action_on_arrival = Action::relay;
                break;
            case 12:
                action_on_arrival = Action::forward;
                break;
            case 13:
                interface_on_arrival = 7;
                break;
            case 14:
                given.action = Action::relay;
                break;
            case 15:
                given.suite = host::parse_suite("aes128-sha256");
                break;
            default:
                break;
        }
    }

    host::ManualSa sa;
    Action action_on_arrival = Action::terminate;
    uint32_t interface_on_arrival = 0;
    uint64_t rekey_sequence = UINT64_MAX;
    uint64_t rekey_bytes = UINT64_MAX;
};

// An enclave's SAs and one worker. Two with the same SAs choose the same IVs.
class End {
public:
    // A group leaves the fast path at its first empty slot. So in a `general` one, each packet follows such a slot.
    End(const std::vector<Variant>& variants, Direction direction, bool general)
        : direction_(direction), general_(general) {
        std::vector<esp::SaDatabase::Owner> sas;
        for (const Variant& variant : variants) {
            host::ManualSa given = variant.sa;
            if (given.parameters.direction = direction; direction == Direction::in) {
                std::swap(given.parameters.local, given.parameters.remote);
                std::swap(given.local, given.remote);
                given.parameters.action = variant.action_on_arrival;
                given.parameters.byte_limit -= given.parameters.byte_limit / 4;
            }
            Sa& sa = *sas.emplace_back(std::make_unique<Sa>(given.parameters, given.local, given.remote));
            EXPECT_TRUE(worker_->cipher().expand(given.parameters, given.keys, sa.keys));
            sa.keys.iv_base = 0x0123456789abcdefU * given.parameters.spi;
            if (sa.keys.with_hmac) std::ranges::fill((*sa.keys.with_hmac)->iv_seed, 1);
            sa.interface_id = direction == Direction::in ? variant.interface_on_arrival : 0;
            sa.child = given.parameters.spi;
            sa.rekey_sequence = variant.rekey_sequence;
            sa.rekey_bytes = variant.rekey_bytes;
        }
        database.update({{}, std::move(sas)});
    }

    struct Served {
        std::vector<Packet> packets;
        std::vector<Buffer> outcomes;
        std::vector<Buffer> events;
        size_t passed = 0;
    };

    Served serve(std::vector<Packet> packets) {
        std::vector<Slot> slots = slots_for(packets);
        for (size_t i = 0; i < slots.size(); i += 50) slots[i].capacity = slots[i].size + 53;
        std::vector<Outcome> outcomes(slots.size());
        if (!general_) process(slots.data(), outcomes.data(), slots.size());
        for (size_t i = 0; general_ && i < slots.size(); ++i) {
            const Slot pair[] = {{}, slots[i]};
            Outcome both[2];
            process(pair, both, 2);
            outcomes[i] = both[1];
        }

        Served served;
        for (size_t i = 0; i < slots.size(); ++i) {
            const bool ok = outcomes[i].verdict == Verdict::ok;
            served.passed += ok ? 1 : 0;
            packets[i].resize(ok ? outcomes[i].size : slots[i].size);

            // A forged copy is turned away before the cipher only if its original came in an earlier group.
            if (outcomes[i].verdict == Verdict::replay) outcomes[i].verdict = Verdict::authentication;
            served.outcomes.push_back(bytes_of(outcomes[i]));
        }
        served.packets = std::move(packets);
        SaEvent events[limits::events];
        for (const SaEvent& event : std::span(events, worker_->take_events(events)))
            served.events.push_back(bytes_of(event));
        return served;
    }

    std::vector<std::array<uint64_t, 4>> counters() const {
        std::vector<std::array<uint64_t, 4>> all;
        for (const auto& [id, sa] : database.all())
            all.push_back({sa->usage.sequence, sa->usage.packets, sa->usage.bytes, sa->drops});
        return all;
    }

    const esp::CipherEngine& cipher() const { return worker_->cipher(); }

    esp::SaDatabase database;

private:
    template <typename Plain>
    static Buffer bytes_of(const Plain& plain) {
        return copy_of({reinterpret_cast<const uint8_t*>(&plain), sizeof plain});
    }

    void process(const Slot* slots, Outcome* outcomes, size_t count) {
        uint64_t numbered = 0;
        BatchOrder order(++calls_ % 2 == 0 ? &numbered : nullptr);  // with which a batch is one group
        worker_->process(direction_ == Direction::in ? Operation::decapsulate : Operation::encapsulate, 0, database,
                         slots, outcomes, count, order);
    }

    const Direction direction_;
    const bool general_;
    const std::unique_ptr<Worker> worker_ = std::make_unique<Worker>(true);
    unsigned calls_ = 0;
};

void mend_checksum(Packet& packet) {
    if (packet[0] != 0x45) return;
    MutableBytes(packet).set_u16(10, 0);
    MutableBytes(packet).set_u16(10, Checksum().add(Bytes(packet).first(ipv4_header_size)).field());
}

// One bit of the first bytes. Mostly the checksum then fits again, so that the bit itself is judged.
void change_a_header(MutableBytes packet, Random& random) {
    Packet changed = copy_of(packet);
    changed[random() % std::min<size_t>(packet.size(), 36)] ^= 1 << random() % 8;
    if (!one_in(random, 8)) mend_checksum(changed);
    packet.set(0, changed);
}

Packet plain_packet(uint32_t sa, Random& random, unsigned odd) {
    const size_t size = 36 + random() % (one_in(random, 8) ? 1420 : 64) - (one_in(random, odd) ? 12 : 0);
    Packet packet = datagram("10.1.0.5", ("10.2." + std::to_string(sa) + ".9").c_str(), size);
    const MutableBytes bytes(packet);
    bytes[1] = random() & (one_in(random, odd) ? 0xff : 0xfe);
    bytes[6] = random() & 0x40;
    bytes[9] = one_in(random, odd) ? protocol::icmp : one_in(random, 4) ? protocol::tcp : protocol::udp;
    bytes.set_u32(20, 0x10000 | (one_in(random, odd) ? 2 : 1));
    if (bytes[9] == protocol::tcp && size >= 44) {
        bytes.set_u16(32, one_in(random, odd / 4 + 1) ? 0x6002 : 0x6010);
        bytes.set_u32(40, 0x0204ffff);
    }
    mend_checksum(packet);
    if (one_in(random, odd)) change_a_header(packet, random);
    if (one_in(random, odd)) packet.push_back(0);
    return packet;
}

// As a peer that has the key can: it changes what is inside an ESP packet, and the ICV still fits.
void change_the_plaintext(Packet& packet, const End& sender, Random& random) {
    const size_t start = ipv4_header_size + (packet[9] == protocol::udp ? udp_header_size : 0);
    if (packet[0] != 0x45) return;
    const MutableBytes esp = MutableBytes(packet).from(start);
    const auto found = sender.database.all().find({1, esp.u32(0), Address::read_ipv4(packet, 16)});
    if (found == sender.database.all().end() || found->second->keys.gcm == nullptr) return;
    const Sa& sa = *found->second;
    esp::CipherJob job;
    job.prepare(sa.keys, esp, esp.u64(esp_header_size) - sa.keys.iv_base);
    const MutableBytes text = job.payload();
    sender.cipher().run_gcm(sa.keys, esp::CipherDirection::decrypt, text, job.aead, job.computed_icv);
    if (one_in(random, 2)) {
        change_a_header(text, random);
    } else {
        text[text.size() - 1 - random() % 6] ^= 1 << random() % 8;
    }
    sender.cipher().run_gcm(sa.keys, esp::CipherDirection::encrypt, text, job.aead, text.end());
}

void expect_the_same(const End::Served& fast, const End::Served& general) {
    for (size_t i = 0; i < fast.packets.size(); ++i) {
        ASSERT_EQ(fast.outcomes[i], general.outcomes[i]) << "packet " << i;
        ASSERT_EQ(fast.packets[i], general.packets[i]) << "packet " << i;
    }
    ASSERT_EQ(fast.events, general.events);
}

class FastPath : public testing::TestWithParam<uint32_t> {};

TEST_P(FastPath, GivesWhatTheGeneralPathGives) {
    const uint32_t sas = GetParam();
    Random random(sas);
    std::vector<Variant> variants;
    for (uint32_t n = 0; n < sas; ++n) variants.emplace_back(n % 256, random).sa.parameters.spi = 0x100 + n;
    End fast_out(variants, Direction::out, false), general_out(variants, Direction::out, true);
    End fast_in(variants, Direction::in, false), general_in(variants, Direction::in, true);

    size_t passed = 0, all = 0;
    for (int round = 0; round < 400; ++round) {
        const unsigned odd = std::array{20, 100, 2000}[random() % 3], run = std::array{1, 8, 200}[random() % 3];
        std::vector<Packet> plain(1 + random() % 100);
        uint32_t sa = random() % sas;
        for (Packet& packet : plain)
            packet = plain_packet((one_in(random, run) ? sa = random() % sas : sa) % 256, random, odd);
        End::Served sent = fast_out.serve(plain);
        ASSERT_NO_FATAL_FAILURE(expect_the_same(sent, general_out.serve(plain))) << "round " << round;

        std::vector<Packet>& wire = sent.packets;
        for (Packet& packet : wire) {
            if (packet.size() < 70) continue;
            if (one_in(random, odd / 2)) change_the_plaintext(packet, fast_out, random);
            if (one_in(random, odd)) change_a_header(packet, random);
            if (one_in(random, odd)) packet[packet.size() - 1 - random() % 30] ^= 1;
            if (one_in(random, odd)) std::swap(packet, wire[random() % wire.size()]);
            if (one_in(random, odd)) packet = wire[random() % wire.size()];
        }
        const End::Served received = fast_in.serve(wire);
        ASSERT_NO_FATAL_FAILURE(expect_the_same(received, general_in.serve(wire))) << "round " << round;
        passed += received.passed;
        all += wire.size();
    }
    EXPECT_EQ(fast_out.counters(), general_out.counters());
    EXPECT_EQ(fast_in.counters(), general_in.counters());
    EXPECT_GT(passed, all / 2);
}

// With over 256, SAs are also found ahead of their use.
INSTANTIATE_TEST_SUITE_P(Sas, FastPath, testing::Values(16, 24, 40, 64, 128, 300));

TEST(FastPathSteps, TakeTheCommonCase) {
    Random random(0);
    std::vector<Variant> variants{Variant(0, random)};
    variants[0].sa = sending(0x100, 1);
    End sender(variants, Direction::out, false), receiver(variants, Direction::in, false);
    ASSERT_EQ(receiver.serve(sender.serve({{}, datagram()}).packets).passed, 1U);  // which makes the key tables

    Packet room(1024), frame(1024);
    const auto copy_in = [&](const Packet& bytes) {
        esp::fast_path::Packet packet{};
        packet.copy = {frame, bytes.size()};
        packet.copy.bytes().set(0, bytes);
        return packet;
    };
    esp::fast_path::Packet packet = copy_in(datagram());
    const esp::Input input{HostBuffer::kept_inside(room), packet.copy.size()};
    ASSERT_EQ(esp::fast_path::encapsulate(&packet, &input, 1, sender.database, 0), 1U);
    sender.cipher().run_gcm(packet.sa->keys, esp::CipherDirection::encrypt, packet.text, packet.aead,
                            packet.text.end());

    packet = copy_in(copy_of(packet.result));
    ASSERT_EQ(esp::fast_path::prepare_decryption(&packet, 1, receiver.database), 1U);
    receiver.cipher().run_gcm(packet.sa->keys, esp::CipherDirection::decrypt, packet.text, packet.aead,
                              packet.computed_icv);
    ASSERT_EQ(esp::fast_path::decapsulate(&packet, 1, receiver.database), 1U);
    EXPECT_EQ(copy_of(packet.result), datagram());
}

}  // namespace
}  // namespace egw::test
