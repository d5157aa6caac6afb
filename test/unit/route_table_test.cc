#include "ip/route_table.hh"

#include <gtest/gtest.h>

#include <random>

namespace egw::test {
namespace {

TEST(RouteTable, FindsWhatASearchOfEveryRouteFinds) {
    std::mt19937 random(3);
    const auto mask = [](unsigned length) { return static_cast<uint32_t>(~uint64_t{0} << (32 - length)); };
    for (int round = 0; round < 300; ++round) {
        // Few bits vary, so that prefixes nest, repeat, and touch both ends of the addresses.
        const auto address = [&] {
            return static_cast<uint32_t>((random() & 0xc0010003) ^ (round % 2 == 0 ? 0 : ~0U));
        };
        std::vector<RouteTable::Route> routes(random() % 30);
        for (RouteTable::Route& route : routes) {
            const unsigned length = random() % 33;
            route = {address() & mask(length), length, static_cast<uint32_t>(random()),
                     static_cast<int>(random() % 4)};
        }
        const RouteTable table(routes);
        for (int i = 0; i < 200; ++i) {
            const uint32_t sought = address() + random() % 3 - 1;
            RouteTable::Route best;
            for (const RouteTable::Route& route : routes) {
                if ((sought & mask(route.length)) == route.prefix &&
                    (best.output < 0 || route.length > best.length))
                    best = route;
            }
            const RouteTable::Range& found = table.find(sought);
            ASSERT_TRUE(found.has(sought));
            ASSERT_EQ(std::pair(found.output, found.gateway), std::pair(best.output, best.gateway));
        }
    }
}

}  // namespace
}  // namespace egw::test
