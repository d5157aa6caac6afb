#include "esp/policy_database.hh"

namespace egw::esp {
namespace {

Selectors with_any_port(const SelectorList& side, bool only_those_with_ports) {
    Selectors widened;
    for (Selector one : side) {
        if (only_those_with_ports && one.any_port()) continue;
        one.first_port = 0;
        one.last_port = UINT16_MAX;
        widened.push_back(one);
    }
    return widened;
}

}  // namespace

// A tunnel can lose packets only to one with a remote prefix within its own. Sorted, those follow it at once.
PolicyDatabase::PolicyDatabase(std::vector<PolicyEntry> tunnels) {
    tunnels_.reserve(tunnels.size());
    for (PolicyEntry& one : tunnels) {
        if (one.local_selectors.empty() || one.remote_selectors.empty()) continue;  // it matches nothing
        tunnels_.push_back({SelectorList(std::move(one.local_selectors)),
                            SelectorList(std::move(one.remote_selectors)), one.id, one.id});
    }
    struct Prefix {
        const Selector* remote;
        uint64_t tunnel;
    };
    std::vector<Prefix> prefixes;
    for (const Entry& entry : tunnels_) {
        index_.insert(entry);
        for (const Selector& remote : entry.remote_selectors) prefixes.push_back({&remote, entry.tunnel});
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
    index_without_ports();
}

void PolicyDatabase::index_without_ports() {
    for (const Entry& entry : tunnels_) {
        for (const bool local : {true, false}) {
            Selectors locals = with_any_port(entry.local_selectors, local);
            Selectors remotes = with_any_port(entry.remote_selectors, !local);
            if (!locals.empty() && !remotes.empty())
                without_ports_.push_back(
                    {SelectorList(std::move(locals)), SelectorList(std::move(remotes)), 1, entry.tunnel});
        }
    }
    if (without_ports_.empty()) return;
    const auto copy = [](const SelectorList& side) { return SelectorList({side.begin(), side.end()}); };
    for (const Entry& one : tunnels_)
        without_ports_.push_back({copy(one.local_selectors), copy(one.remote_selectors), 0, one.tunnel});
    for (const Entry& one : without_ports_) index_without_ports_.insert(one);
}

bool PolicyDatabase::ports_might_decide(const Flow& flow, uint64_t tunnel) const {
    const Entry* closest = index_without_ports_.find(
        flow, [&](const Entry& one) { return one.priority == 0 || one.tunnel != tunnel; });
    return closest != nullptr && closest->priority != 0;
}

}  // namespace egw::esp
