#include "ip/reassembly.hh"

#include <random>

#include "host.hh"

namespace egw::test {
namespace {

using namespace std::chrono_literals;

class ReassemblyTest : public testing::Test {
protected:
    Packet add(uint16_t identification, uint16_t offset, size_t size, bool last) {
        Packet packet = datagram("10.0.0.1", "10.0.0.2", ipv4_header_size + size);
        const MutableBytes bytes(packet.data(), packet.size());
        bytes.set_u16(4, identification);
        bytes.set_u16(6, offset / 8 | (last ? 0 : 0x2000));
        bytes.set_u16(10, 0);
        bytes.set_u16(10, Checksum().add(bytes.first(ipv4_header_size)).field());
        return reassembly.add(bytes, now);
    }

    uint64_t dropped(std::string_view reason) const {
        for (const auto& [name, count] : reassembly.drops()) {
            if (name == reason) return count;
        }
        throw std::invalid_argument("no such reason");
    }

    Reassembly reassembly;
    Reassembly::Time now;
};

TEST_F(ReassemblyTest, WaitsOnlySoLong) {
    add(1, 0, 8, false);
    add(2, 0, 8, false);
    now += Reassembly::timeout - 1ms;
    EXPECT_EQ(add(1, 8, 8, true).size(), 36U);
    now += 1ms;
    EXPECT_TRUE(add(2, 8, 8, true).empty());
    EXPECT_EQ(dropped("timed_out"), 1U);
}

TEST_F(ReassemblyTest, AFloodPushesOutTheOldestAndNewPacketsStillPass) {
    constexpr size_t flood = 10'000, size = 1480;
    for (uint16_t i = 0; i < flood; ++i) add(i, 0, size, false);
    EXPECT_LE((flood - dropped("evicted")) * size, Reassembly::max_memory);
    EXPECT_TRUE(add(0, size, 8, true).empty());
    EXPECT_FALSE(add(flood - 1, size, 8, true).empty());
}

TEST_F(ReassemblyTest, RandomFragmentsYieldOnlySoundPackets) {
    std::mt19937 random(8);
    for (int i = 0; i < 100'000; ++i) {
        const Packet whole =
            add(random() % 4, random() % 4 * 8, std::array{0, 3, 8, 8, 8, 16}[random() % 6], random() % 3 == 0);
        IpHeader header;
        ASSERT_TRUE(whole.empty() || (parse_ip_packet({whole.data(), whole.size()}, header) && !header.fragment &&
                                      header.total_size == whole.size()));
    }
    EXPECT_GT(reassembly.completed(), 1000U);
    EXPECT_GT(dropped("conflict"), 1000U);
}

}  // namespace
}  // namespace egw::test
