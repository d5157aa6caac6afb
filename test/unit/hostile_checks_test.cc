// Trust rule 6: selectors, replay and limits are checked inside.
#include <random>
#include <thread>

#include "host.hh"
#include "host/listing.hh"

namespace egw::test {
namespace {

class HostileChecks : public testing::Test {
protected:
    // The peer is hostile too: it sends whatever it likes under the SA.
    void SetUp() override {
        host::ManualSa anything = sending(0x100, 1);
        anything.local = anything.remote = host::parse_selectors("0.0.0.0/0");
        ASSERT_EQ(peer.add(anything), Status::ok);
    }

    Packet from_peer(const Packet& inner = datagram()) { return peer.encapsulate(inner).packet; }

    Gateway peer;
    Gateway gateway{4};
    host::ManualSa inbound = receiving(0x100, 1);
};

TEST_F(HostileChecks, NothingOutsideTheSelectorsIsEncrypted) {
    ASSERT_EQ(gateway.add(sending(0x200, 2)), Status::ok);
    for (const Packet& stray :
         {datagram("10.9.0.5"), datagram("10.1.0.5", "10.3.0.9"), datagram("a01::5", "a02::9")}) {
        const Result result = gateway.encapsulate(stray);
        EXPECT_EQ(result.verdict, Verdict::no_sa);
        EXPECT_EQ(result.packet, stray);
    }
}

TEST_F(HostileChecks, NothingOutsideTheSelectorsIsDecrypted) {
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    for (const Packet& stray : {from_peer(datagram("10.9.0.5")), from_peer(datagram("10.1.0.5", "10.3.0.9"))}) {
        const Result result = gateway.decapsulate(stray);
        EXPECT_EQ(result.verdict, Verdict::selector);
        EXPECT_EQ(result.packet, stray);
    }
}

TEST_F(HostileChecks, AnOutboundSaDoesNotDecryptNorAnInboundOneEncrypt) {
    EXPECT_EQ(peer.decapsulate(from_peer()).verdict, Verdict::unknown_spi);
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    EXPECT_EQ(gateway.encapsulate(datagram()).verdict, Verdict::no_sa);
    EXPECT_EQ(gateway.encapsulate(datagram("10.2.0.9", "10.1.0.5")).verdict, Verdict::no_sa);
}

TEST_F(HostileChecks, APacketOpensOnceWithinABatchAndAcrossThreads) {
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    std::vector<Packet> packets(500);
    for (Packet& packet : packets) packet = from_peer();
    std::atomic<size_t> decrypted = 0;
    {
        std::vector<std::jthread> threads;
        threads.reserve(4);
        for (unsigned worker = 0; worker < 4; ++worker) {
            threads.emplace_back([&, worker] {
                for (const Packet& packet : packets) {
                    for (const Result& result : gateway.run(Operation::decapsulate, {packet, packet}, worker)) {
                        decrypted += result.verdict == Verdict::ok ? 1 : 0;
                    }
                }
            });
        }
    }
    EXPECT_EQ(decrypted, packets.size());
}

TEST_F(HostileChecks, AddingTheSaAgainDoesNotReopenItsWindow) {
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    const Packet packet = from_peer();
    ASSERT_EQ(gateway.decapsulate(packet).verdict, Verdict::ok);
    gateway.remove(inbound);
    EXPECT_EQ(gateway.decapsulate(packet).verdict, Verdict::unknown_spi);
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    EXPECT_EQ(gateway.decapsulate(packet).verdict, Verdict::replay);
    EXPECT_EQ(gateway.decapsulate(from_peer()).verdict, Verdict::ok);
}

TEST_F(HostileChecks, AForgeryDoesNotMoveTheWindow) {
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    const Packet packet = from_peer();
    Packet forged = packet;
    forged[24] = 0x7f;
    EXPECT_EQ(gateway.decapsulate(forged).verdict, Verdict::authentication);
    EXPECT_EQ(gateway.decapsulate(packet).verdict, Verdict::ok);
}

TEST_F(HostileChecks, TheByteLimitHoldsBothWaysAndAfterAddingAgain) {
    host::ManualSa outbound = sending(0x200, 2);
    inbound.parameters.byte_limit = outbound.parameters.byte_limit = 250;
    for (const Verdict expected : {Verdict::ok, Verdict::ok, Verdict::expired}) {
        gateway.change(std::array{inbound.parameters.id(), outbound.parameters.id()},
                       std::array<const host::ManualSa*, 2>{&inbound, &outbound});
        EXPECT_EQ(gateway.encapsulate(datagram()).verdict, expected);
        const Result decrypted = gateway.decapsulate(from_peer());
        EXPECT_EQ(decrypted.verdict, expected);
        EXPECT_EQ(shows_plaintext(decrypted.packet), expected == Verdict::ok);
    }
}

TEST_F(HostileChecks, ARelayWithNoNextHopGivesTheHostNothing) {
    inbound.parameters.action = Action::relay;
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    const Packet packet = from_peer();
    const Result result = gateway.decapsulate(packet);
    EXPECT_EQ(result.verdict, Verdict::refused);
    EXPECT_EQ(result.packet, packet);
}

TEST_F(HostileChecks, ARefusedChangeChangesNothing) {
    ASSERT_EQ(gateway.add(inbound), Status::ok);
    const Packet early = from_peer();
    ASSERT_EQ(gateway.decapsulate(from_peer()).verdict, Verdict::ok);
    const host::ManualSa good = sending(0x200, 2);
    const host::ManualSa same_key = sending(0x201, 2);

    EXPECT_THROW(gateway.change(std::array{inbound.parameters.id()}, std::array{&good, &same_key}), host::Refusal);
    EXPECT_EQ(gateway.report().size(), 1U);
    EXPECT_EQ(gateway.decapsulate(early).verdict, Verdict::ok) << "the window is as it was";
    EXPECT_EQ(gateway.add(receiving(0x300, 2)), Status::ok) << "the key left no trace";
}

// Whatever came before, a change that is refused or rehearsed leaves the same SAs, and they work.
TEST_F(HostileChecks, NoHistoryMakesARefusedChangeLoseAnSa) {
    std::mt19937 random(10);
    const auto state = [&] { return host::SaListing(gateway, host::SaListing::Kind::sas).whole(); };
    unsigned refused = 0;
    for (uint32_t step = 0; step < 3000; ++step) {
        std::vector<SaId> removals;
        std::vector<host::ManualSa> sas;
        for (int i = 0; i < 3; ++i) {
            const auto any = [&] {
                return (random() % 2 == 0 ? sending : receiving)(0x100 + random() % 2, step / 20 + random() % 2,
                                                                 "aes128gcm16");
            };
            removals.push_back(any().parameters.id());
            if (random() % 2 == 0) sas.push_back(any());
        }
        std::vector<const host::ManualSa*> additions;
        additions.reserve(sas.size());
        for (const host::ManualSa& sa : sas) additions.push_back(&sa);
        const std::string before = state();
        bool unchanged = random() % 3 == 0;
        try {
            gateway.change(removals, additions, unchanged);
        } catch (const host::Refusal&) {
            unchanged = true;
            ++refused;
        }
        ASSERT_TRUE(!unchanged || state() == before) << step;
        const bool can_send = state().find("\"out\"") != std::string::npos;
        ASSERT_EQ(gateway.encapsulate(datagram()).verdict, can_send ? Verdict::ok : Verdict::no_sa) << step;
    }
    EXPECT_GT(refused, 300U);
    EXPECT_LT(refused, 2700U);
}

TEST_F(HostileChecks, ThePathMtuStaysWithinItsBounds) {
    const host::ManualSa outbound = sending(0x200, 2);
    ASSERT_EQ(gateway.add(outbound), Status::ok);
    for (const auto& [asked, granted] : {std::pair{0U, 576U}, {1400U, 1400U}, {~0U, 1500U}}) {
        ASSERT_TRUE(gateway.set_path_mtu(outbound.parameters.id(), asked));
        EXPECT_EQ(gateway.report().front().path_mtu, granted);
    }
}

}  // namespace
}  // namespace egw::test
