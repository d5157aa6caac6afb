// Trust rule 5: an outbound key has one sender, ever.
#include <set>
#include <thread>

#include "host.hh"

namespace egw::test {
namespace {

TEST(HostileSender, CannotGiveAKeyToTwoOutboundSas) {
    Gateway gateway;
    ASSERT_EQ(gateway.add(sending(0x100, 1)), Status::ok);
    host::ManualSa to_another_peer = sending(0x100, 1);
    to_another_peer.parameters.remote = host::parse_address("192.0.2.3");

    EXPECT_EQ(gateway.add(sending(0x100, 1)), Status::duplicate_sa);
    EXPECT_EQ(gateway.add(sending(0x101, 1)), Status::second_sender);
    EXPECT_EQ(gateway.add(sending(0x101, 1, "chacha20poly1305")), Status::second_sender);
    EXPECT_EQ(gateway.add(to_another_peer), Status::second_sender);
    EXPECT_EQ(gateway.report().size(), 1U);
}

TEST(HostileSender, CannotSendWithAKeyThatThePeerSendsWith) {
    Gateway gateway;
    ASSERT_EQ(gateway.add(receiving(0x100, 1)), Status::ok);
    ASSERT_EQ(gateway.add(sending(0x102, 2)), Status::ok);
    EXPECT_EQ(gateway.add(sending(0x101, 1)), Status::second_sender);
    EXPECT_EQ(gateway.add(receiving(0x103, 2)), Status::second_sender);
    host::ManualSa copied_both_ways = sending(0x102, 2);
    copied_both_ways.parameters.direction = Direction::in;
    EXPECT_EQ(gateway.add(copied_both_ways), Status::second_sender);
    EXPECT_EQ(gateway.add(receiving(0x102, 2)), Status::ok) << "the other end of the same SA";
}

TEST(HostileSender, CannotRewindByDeletingAndAddingAgain) {
    for (const Suite& suite : suites) {
        Gateway gateway;
        std::set<uint64_t> ivs;
        for (uint32_t round = 1; round <= 4; ++round) {
            const host::ManualSa sa = sending(0x100 + round / 2, 1, suite.name);
            ASSERT_EQ(gateway.add(sa), Status::ok);
            const Packet esp = gateway.encapsulate(datagram()).packet;
            EXPECT_EQ(sequence_of(esp), round) << suite.name;
            EXPECT_TRUE(ivs.insert(iv_of(esp)).second || suite.iv_size == 0) << suite.name;
            gateway.remove(sa);
        }
    }
}

TEST(HostileSender, CannotRewindInOneChangeOrByARehearsal) {
    Gateway gateway;
    const host::ManualSa sa = sending(0x100, 1);
    ASSERT_EQ(gateway.add(sa), Status::ok);
    uint32_t expected = 0;
    for (const bool dry_run : {true, false, true, false}) {
        EXPECT_EQ(sequence_of(gateway.encapsulate(datagram()).packet), ++expected);
        gateway.change(std::array{sa.parameters.id()}, std::array{&sa}, dry_run);
    }
    EXPECT_EQ(sequence_of(gateway.encapsulate(datagram()).packet), ++expected);
}

TEST(HostileSender, GetsOtherNoncesFromASecondEnclaveWithTheSameKey) {
    std::set<uint64_t> ivs;
    for (int restart = 0; restart < 3; ++restart) {
        Gateway gateway;
        ASSERT_EQ(gateway.add(sending(0x100, 1)), Status::ok);
        for (const Result& sent : gateway.run(Operation::encapsulate, std::vector(100, datagram()))) {
            ivs.insert(iv_of(sent.packet));
        }
    }
    EXPECT_EQ(ivs.size(), 300U);
}

// Two of the threads also claim to be the same worker.
TEST(HostileSender, ThreadsOnOneSaNeverRepeatANumberOrAnIv) {
    constexpr unsigned threads = 4, batches = 200, batch = 16;
    for (const char* suite : {"aes256gcm16", "aes128-sha256"}) {
        Gateway gateway(threads - 1);
        ASSERT_EQ(gateway.add(sending(0x100, 1, suite)), Status::ok);
        std::set<uint64_t> numbers;
        std::set<uint64_t> ivs;
        std::mutex collecting;
        {
            std::vector<std::jthread> senders;
            senders.reserve(threads);
            for (unsigned thread = 0; thread < threads; ++thread) {
                senders.emplace_back([&, thread] {
                    for (unsigned i = 0; i < batches; ++i) {
                        const auto sent =
                            gateway.run(Operation::encapsulate, std::vector(batch, datagram()), thread);
                        const std::lock_guard held(collecting);
                        for (const Result& one : sent) {
                            numbers.insert(sequence_of(one.packet));
                            ivs.insert(iv_of(one.packet));
                        }
                    }
                });
            }
        }
        EXPECT_EQ(numbers.size(), threads * batches * batch);
        EXPECT_EQ(*numbers.rbegin(), numbers.size());
        EXPECT_EQ(ivs.size(), numbers.size());
    }
}

TEST(HostileSender, CannotMakeTheCounterWrap) {
    for (const uint8_t esn : {0, 1}) {
        Gateway gateway;
        host::ManualSa sa = sending(0x100, 1);
        sa.parameters.esn = esn;
        sa.parameters.first_sequence = sa.parameters.sequence_limit() - 2;
        ASSERT_EQ(gateway.add(sa), Status::ok);
        const auto sent = gateway.run(Operation::encapsulate, std::vector(5, datagram()));
        EXPECT_EQ(sequence_of(sent[1].packet), 0xffffffff);
        for (size_t i = 2; i < sent.size(); ++i) EXPECT_EQ(sent[i].verdict, Verdict::expired);

        gateway.remove(sa);
        ASSERT_EQ(gateway.add(sending(0x100, 1)), Status::ok);
        EXPECT_EQ(gateway.encapsulate(datagram()).verdict, Verdict::expired);
    }
}

}  // namespace
}  // namespace egw::test
