#include "host/tunnel_counters.hh"

#include <nlohmann/json.hpp>
#include <set>

#include "host/sa_text.hh"
#include "wire/ike/limits.hh"

namespace egw::host {

constexpr size_t most_names = 2 * limits::tunnels;

void TunnelCounters::Totals::add(const Totals& other) {
    for (size_t way = 0; way < 2; ++way) {
        packets[way] += other.packets[way];
        bytes[way] += other.bytes[way];
        drops[way] += other.drops[way];
    }
}

void TunnelCounters::open(uint32_t child, std::string name) {
    if (children_.size() >= limits::sas) see_all();  // some have gone with no SaCommand
    if (const auto old = children_.find(child); old != children_.end()) close(old);
    children_.emplace(child, Child{std::move(name)});
}

void TunnelCounters::see(const SaReport& report) {
    const auto child = children_.find(report.child);
    if (child == children_.end()) return;
    const auto way = static_cast<size_t>(report.parameters.direction);
    if (report.parameters.direction == Direction::out && report.standby == 0)
        child->second.sending_to = report.parameters.remote;
    Totals& seen = child->second.last_seen;
    std::tie(seen.packets[way], seen.bytes[way], seen.drops[way]) =
        std::tie(report.usage.packets, report.usage.bytes, report.drops);
}

TunnelCounters::Children::iterator TunnelCounters::close(Children::iterator child) {
    if (closed_.size() >= most_names && !closed_.contains(child->second.name)) closed_.clear();
    closed_[child->second.name].add(child->second.last_seen);
    return children_.erase(child);
}

void TunnelCounters::control_sa(const SaCommand& command) {
    const auto child = children_.find(command.child);
    if (child == children_.end() ||
        (command.what != SaCommandType::stop_sending && command.what != SaCommandType::remove))
        return;
    for (const SaReport& in : enclave_.report({static_cast<uint32_t>(Direction::in), command.child, {}}, 1)) {
        see(in);
        const SaId out{static_cast<uint32_t>(Direction::out), in.outbound_spi, in.parameters.remote};
        for (const SaReport& report : enclave_.report(out, 1)) see(report);
    }
    if (command.what == SaCommandType::remove) close(child);
}

void TunnelCounters::see_all() {
    std::set<uint32_t> present;
    for (auto& [spi, child] : children_) child.sending_to = {};
    for (const SaReport& report : enclave_.report()) {
        see(report);
        present.insert(report.child);
    }
    for (auto child = children_.begin(); child != children_.end();)
        child = present.contains(child->first) ? std::next(child) : close(child);
}

std::string TunnelCounters::to_json() {
    see_all();
    std::map<std::string, Totals> all = closed_;
    for (const auto& [spi, child] : children_) all[child.name].add(child.last_seen);
    nlohmann::json accounts = nlohmann::json::object();
    for (const auto& [name, totals] : all) {
        for (const auto& [word, direction] : {std::pair{"in", Direction::in}, {"out", Direction::out}}) {
            const auto way = static_cast<size_t>(direction);
            accounts[name][word] = {
                {"packets", totals.packets[way]}, {"bytes", totals.bytes[way]}, {"drops", totals.drops[way]}};
        }
    }
    for (const auto& [spi, child] : children_) {
        if (child.sending_to.valid()) accounts[child.name]["sending_to"] = to_text(child.sending_to);
    }
    return accounts.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace egw::host
