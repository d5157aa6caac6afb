#include "esp/selector_index.hh"

#include <gtest/gtest.h>

#include <random>

#include "esp/sa.hh"
#include "host/sa_text.hh"

namespace egw::esp {
namespace {

class SelectorIndexTest : public testing::Test {
protected:
    Sa* add(const std::string& local, const std::string& remote) {
        SaParameters parameters;
        parameters.direction = Direction::out;
        sas.push_back(
            std::make_unique<Sa>(parameters, host::parse_selectors(local), host::parse_selectors(remote)));
        sas.back()->priority = ++priority;
        index.insert(*sas.back());
        return sas.back().get();
    }

    Sa* find(const char* destination, uint8_t protocol = protocol::tcp, uint16_t port = 80, bool has_ports = true) {
        return index.find({{host::parse_address("10.1.0.1"), 999},
                           {host::parse_address(destination), port},
                           protocol,
                           has_ports});
    }

    std::vector<std::unique_ptr<Sa>> sas;
    SelectorIndex<Sa> index;
    uint64_t priority = 0;
};

TEST_F(SelectorIndexTest, TheMostSpecificWinsAndThenTheNewest) {
    Sa* one_port = add("10.1.0.0/16", "10.2.0.0/16[tcp/443]");
    Sa* range = add("10.1.0.0/16", "10.2.0.0/16[tcp/400-500]");
    Sa* tcp = add("10.1.0.0/16", "10.2.0.0/16[tcp]");
    Sa* narrow = add("10.1.0.0/16", "10.2.3.0/24");
    Sa* older = add("10.1.0.0/16", "10.2.0.0/16");
    Sa* newer = add("10.1.0.0/16", "10.2.0.0/16");

    EXPECT_EQ(find("10.2.3.4", protocol::tcp, 443), narrow);
    EXPECT_EQ(find("10.2.0.4", protocol::tcp, 443), one_port);
    EXPECT_EQ(find("10.2.0.4", protocol::tcp, 444), range);
    EXPECT_EQ(find("10.2.0.4", protocol::tcp, 443, false), tcp);
    EXPECT_EQ(find("10.2.0.4", protocol::udp), newer);
    index.erase(*older);
    index.insert(*older);
    EXPECT_EQ(find("10.2.0.4", protocol::udp), newer) << "age is not the order of insertion";
    index.erase(*newer);
    EXPECT_EQ(find("10.2.0.4", protocol::udp), older);
}

TEST_F(SelectorIndexTest, FindsAMatchExactlyWhenASearchOfAllSasDoes) {
    std::mt19937 random(2);
    const auto address = [&](bool ipv6) {
        const std::string x = std::to_string(random() % 3), y = std::to_string(random() % 4);
        return ipv6 ? "fd00:" + x + "::" + y : "10." + x + ".0." + y;
    };
    const auto side = [&] {
        std::string text;
        for (unsigned i = random() % 3; i < 3; ++i) {
            const bool ipv6 = random() % 2 == 0;
            const int length =
                ipv6 ? std::array{32, 64, 127, 128}[random() % 4] : std::array{16, 24, 31, 32}[random() % 4];
            text += address(ipv6) + "/" + std::to_string(length) +
                    std::array{" ", "[tcp] ", "[udp/1] ", "[tcp/1-2] "}[random() % 4];
        }
        return text;
    };
    unsigned hits = 0;
    unsigned short_cuts = 0;
    for (int step = 0; step < 20'000; ++step) {
        if (step % 20 == 0) add(side(), side());
        if (sas.size() > 30) {
            const auto victim = sas.begin() + random() % sas.size();
            index.erase(**victim);
            sas.erase(victim);
        }
        const bool ipv6 = random() % 2 == 0;
        const auto end = [&] {
            return FlowEnd{host::parse_address(address(ipv6)), static_cast<uint16_t>(random() % 4)};
        };
        const Flow flow{end(), end(), random() % 2 == 0 ? protocol::tcp : protocol::udp, random() % 8 != 0};
        const auto covers = [&](const auto& sa) {
            return matches(sa->local_selectors, flow, flow.source) &&
                   matches(sa->remote_selectors, flow, flow.destination);
        };
        const Sa* found = index.find(flow);
        ASSERT_EQ(found != nullptr, std::any_of(sas.begin(), sas.end(), covers));
        ASSERT_TRUE(found == nullptr || covers(found));
        const Sa* candidate = index.candidate(flow);
        if (candidate != nullptr && matches(candidate->local_selectors.front(), flow, flow.source) &&
            matches(candidate->remote_selectors.front(), flow, flow.destination)) {
            ASSERT_EQ(candidate, found);
            ++short_cuts;
        }
        hits += found != nullptr ? 1 : 0;
    }
    EXPECT_GT(short_cuts, 20U);
    EXPECT_GT(hits, 2000U);
    EXPECT_LT(hits, 18'000U);
}

}  // namespace
}  // namespace egw::esp
