#include <random>

#include "esp/flow.hh"
#include "esp/tcp_mss.hh"
#include "host.hh"
#include "host/icmp.hh"
#include "host/path_mtu.hh"

namespace egw::test {
namespace {

TEST(Wire, ChecksumOfTheExampleInRfc1071) {
    const uint8_t bytes[] = {0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7};
    EXPECT_EQ(Checksum().add(Bytes(bytes, sizeof bytes)).field(), 0xffff - 0xddf2);
}

TEST(Wire, ChecksumUpdateOfTheExampleInRfc1624) {
    EXPECT_EQ(Checksum::resume(0xdd2f).remove(0x5555U).add(0x3285U).field(), 0x0000);
}

TEST(WireDeathTest, AReadPastAViewTraps) {
    const uint8_t bytes[8] = {};
    EXPECT_DEATH(Bytes(bytes, 4).u32(1), "");
    EXPECT_DEATH(Bytes(bytes, 4).from(5), "");
    EXPECT_DEATH(Bytes(bytes, 4).last(5), "");
}

// Any read out of bounds traps, so it is enough that each parser returns.
TEST(Wire, ParsersSurviveDamagedPackets) {
    std::mt19937 random(5);
    unsigned parsed = 0;
    constexpr unsigned rounds = 200'000;
    const Packet samples[] = {datagram("10.0.0.1", "10.0.0.2", 120), datagram("fd00::1", "fd00::2", 120)};
    for (unsigned round = 0; round < rounds; ++round) {
        Packet packet = samples[round % 2];
        const MutableBytes whole(packet.data(), packet.size());
        IpHeader header;
        ASSERT_TRUE(parse_ip_packet(whole, header));
        header.protocol = std::array{0, 1, 6, 43, 44, 58}[random() % 6];
        header.total_size = header.payload_offset + random() % 80;
        write_ip_header(whole, header, 0);
        for (size_t i = header.payload_offset; i < packet.size(); ++i) {
            packet[i] = std::array<uint8_t, 10>{
                0, 0, 1, 2, 3, 4, 6, 44, 0x62, static_cast<uint8_t>(random())}[random() % 10];
        }
        if (round % 5 == 0) packet[random() % 40] = random();
        const MutableBytes bytes = whole.first(round % 7 == 0 ? random() % 120 : 120);

        host::read_too_big(bytes);
        if (!parse_ip_packet(bytes, header)) continue;
        ++parsed;
        uint8_t error[max_icmp_error_size];
        IpPacket view;
        ASSERT_TRUE(view.read(bytes));
        esp::flow_of(view);
        esp::LastFlow().repeats(view);
        if (esp::is_syn(view)) esp::clamp_tcp_mss(view, 600);
        if (may_answer(bytes, header))
            write_icmp_error({error, sizeof error}, header.destination, bytes, header, IcmpError::too_big(600));
    }
    EXPECT_GT(parsed, rounds / 4);
    EXPECT_LT(parsed, rounds);
}

}  // namespace
}  // namespace egw::test
