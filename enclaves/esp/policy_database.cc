#include "esp/policy_database.hh"

namespace egw::esp {

// A tunnel can lose packets only to one with a remote prefix within its own. Sorted, those follow it at once.
PolicyDatabase::PolicyDatabase(std::vector<PolicyEntry> tunnels) : tunnels_(std::move(tunnels)) {
    struct Prefix {
        const Selector* remote;
        uint64_t tunnel;
    };
    std::vector<Prefix> prefixes;
    for (const PolicyEntry& tunnel : tunnels_) {
        index_.insert(tunnel);
        for (const Selector& remote : tunnel.remote_selectors) prefixes.push_back({&remote, tunnel.serial});
    }
    const auto before = [](const Prefix& one, const Prefix& other) {
        return std::tie(one.remote->prefix, one.remote->prefix_length) <
               std::tie(other.remote->prefix, other.remote->prefix_length);
    };
    std::sort(prefixes.begin(), prefixes.end(), before);
    for (const Prefix& one : prefixes) {
        const auto rival =
            std::find_if(std::lower_bound(prefixes.begin(), prefixes.end(), one, before), prefixes.end(),
                         [&](const Prefix& next) { return next.tunnel != one.tunnel; });
        if (rival != prefixes.end() && one.remote->has(rival->remote->prefix)) overlapped_.insert(one.tunnel);
    }
}

}  // namespace egw::esp
