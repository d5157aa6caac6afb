// A batch is served in groups, with its jobs sorted and its searches remembered. None of that may show.
#include <random>

#include "host.hh"

namespace egw::test {
namespace {

// SA n has the nth suite, in turn, and is for 10.2.0.n. Every third has ESN.
void add_sas(Gateway& gateway, Direction direction, uint32_t count) {
    for (uint32_t n = 0; n < count; ++n) {
        host::ManualSa sa =
            (direction == Direction::out ? sending : receiving)(0x100 + n, n + 1, suites[n % suite_count].name);
        (direction == Direction::out ? sa.remote : sa.local) = host::parse_selectors("10.2.0." + std::to_string(n));
        sa.parameters.mtu = 9216;
        sa.parameters.esn = n % 3 == 0 ? 1 : 0;
        sa.parameters.first_sequence = n % 3 == 0 ? 0xfffffffe : 0;
        ASSERT_EQ(gateway.add(sa), Status::ok);
    }
}

TEST(Batches, EncapThenDecapGivesBackAnyPacket) {
    constexpr uint32_t sas = 3 * suite_count;
    Gateway sender;
    Gateway receiver;
    add_sas(sender, Direction::out, sas);
    add_sas(receiver, Direction::in, sas);

    std::mt19937 random(5);
    for (int round = 0; round < 40; ++round) {
        std::vector<Packet> plain(1 + random() % 100);
        for (Packet& packet : plain) {
            const size_t size = ipv4_header_size + random() % std::array{20, 100, 1500, 9000}[random() % 4];
            packet = datagram("10.1.0.5", ("10.2.0." + std::to_string(random() % sas)).c_str(), size);
            std::generate(packet.begin() + ipv4_header_size, packet.end(), std::ref(random));
        }
        std::vector<Packet> wire;
        for (const Result& result : sender.run(Operation::encapsulate, plain)) wire.push_back(result.packet);
        const std::vector<Result> results = receiver.run(Operation::decapsulate, wire);
        for (size_t i = 0; i < plain.size(); ++i) {
            ASSERT_EQ(results[i].verdict, Verdict::ok);
            ASSERT_EQ(results[i].packet, plain[i]);
        }
    }
}

TEST(Batches, AnyMixOfSasSuitesSizesAndFaultsGoesAsItWouldOneByOne) {
    constexpr uint32_t sas = 3 * suite_count;
    Gateway sender;
    Gateway together;
    Gateway singly;
    add_sas(sender, Direction::out, sas);
    add_sas(together, Direction::in, sas);
    add_sas(singly, Direction::in, sas);

    std::mt19937 random(11);
    for (const uint32_t run_length : {1, 40, 2, 300, 1, 5}) {
        std::vector<Packet> plain;
        for (uint32_t to = 0; plain.size() < limits::batch;) {
            if (random() % run_length == 0) to = random() % (sas + 2);  // two have no SA
            const size_t size = 28 + random() % std::array{40, 40, 40, 1400, 1400, 30'000}[random() % 6];
            plain.push_back(datagram("10.1.0.5", ("10.2.0." + std::to_string(to)).c_str(), size));
        }
        std::vector<Packet> wire;
        for (const Result& result : sender.run(Operation::encapsulate, plain)) {
            ASSERT_EQ(result.verdict, plain[wire.size()][19] < sas ? Verdict::ok : Verdict::no_sa);
            wire.push_back(random() % 16 == 0 && !wire.empty() ? wire.back() : result.packet);
            if (random() % 16 == 0) wire.back().back() ^= 1;
        }

        size_t passed = 0;
        const std::vector<Result> results = together.run(Operation::decapsulate, wire);
        for (size_t i = 0; i < wire.size(); ++i) {
            const Result alone = singly.decapsulate(wire[i]);
            ASSERT_EQ(results[i].verdict == Verdict::ok, alone.verdict == Verdict::ok) << i;
            ASSERT_EQ(results[i].packet, alone.packet) << i;
            passed += alone.packet == plain[i] && alone.verdict == Verdict::ok ? 1 : 0;
        }
        EXPECT_GT(passed, wire.size() / 2);
    }
}

TEST(Batches, AFlowThatOneSaAdmittedIsCheckedAgainUnderAnother) {
    Gateway wide;
    Gateway other;
    Gateway receiver;
    host::ManualSa narrow = receiving(0x101, 2);
    narrow.local = host::parse_selectors("10.2.0.1");
    ASSERT_EQ(wide.add(sending(0x100, 1)), Status::ok);
    ASSERT_EQ(other.add(sending(0x101, 2)), Status::ok);
    ASSERT_EQ(receiver.add(receiving(0x100, 1)), Status::ok);
    ASSERT_EQ(receiver.add(narrow), Status::ok);
    std::vector<Packet> wire;
    for (Gateway* sender : {&wide, &other, &other, &wide}) wire.push_back(sender->encapsulate(datagram()).packet);
    std::vector<Verdict> verdicts;
    for (const Result& result : receiver.run(Operation::decapsulate, wire)) verdicts.push_back(result.verdict);
    EXPECT_EQ(verdicts, (std::vector{Verdict::ok, Verdict::selector, Verdict::selector, Verdict::ok}));
}

// Whichever byte is changed, the packet is judged the same behind its twin as alone.
TEST(Batches, APacketThatIsNearlyOfTheFlowBeforeIsJudgedOnItsOwn) {
    for (const auto& [source, destination] : {std::pair{"10.1.0.5", "10.2.0.9"}, {"fd01::5", "fd02::9"}}) {
        Packet usual = datagram(source, destination);
        IpPacket view;
        ASSERT_TRUE(view.read(usual));
        const auto port = [&](size_t offset) { return "[udp/" + std::to_string(view.payload().u16(offset)) + "]"; };
        host::ManualSa sa = sending(0x100, 1);
        sa.local = host::parse_selectors(source + port(0));
        sa.remote = host::parse_selectors(destination + port(2));
        Gateway gateway;
        ASSERT_EQ(gateway.add(sa), Status::ok);

        size_t unmatched = 0;
        for (size_t at = 4; at < view.payload_offset + 8; ++at) {
            Packet near = usual;
            near[at] ^= 1;
            if (view.version == 4)
                set_traffic_class({near, view.payload_offset, 0, 4}, near[1]);  // mends the checksum
            const Verdict alone = gateway.encapsulate(near).verdict;
            EXPECT_EQ(gateway.run(Operation::encapsulate, {usual, near})[1].verdict, alone) << source << " " << at;
            unmatched += alone == Verdict::no_sa ? 1 : 0;
        }
        EXPECT_GE(unmatched, view.version == 4 ? 14U : 37U);
    }
}

}  // namespace
}  // namespace egw::test
