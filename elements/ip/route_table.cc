#include "ip/route_table.hh"

namespace egw {

// Sorted, each prefix comes after those that enclose it.
RouteTable::RouteTable(std::vector<Route> routes) {
    const auto place = [](const Route& route) { return std::pair(route.prefix, route.length); };
    const auto end_of = [](const Route& route) { return route.prefix + (uint64_t{1} << (32 - route.length)); };
    std::ranges::stable_sort(routes, {}, place);
    const auto same_place = [&](const Route& one, const Route& other) { return place(one) == place(other); };
    routes.erase(std::unique(routes.begin(), routes.end(), same_place), routes.end());

    std::vector<Route> enclosing{Route()};
    uint64_t next = 0;
    const auto fill_until = [&](uint64_t end) {
        while (next < end) {
            const Route& route = enclosing.back();
            if (const uint64_t stop = std::min(end, end_of(route)); next < stop) {
                ranges_.push_back(
                    {static_cast<uint32_t>(next), static_cast<uint32_t>(stop - 1), route.gateway, route.output});
                next = stop;
            } else {
                enclosing.pop_back();
            }
        }
    };
    for (const Route& route : routes) {
        fill_until(route.prefix);
        enclosing.push_back(route);
    }
    fill_until(uint64_t{1} << 32);
}

}  // namespace egw
