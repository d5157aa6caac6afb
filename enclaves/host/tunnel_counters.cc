#include "host/tunnel_counters.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "wire/ike/limits.hh"

namespace egw::host {

constexpr size_t most_closed_names = 2 * limits::tunnels;
constexpr size_t children_in_a_page = 24;  // each takes two ECalls

void TunnelCounters::Totals::add(const Totals& other) {
    for (size_t way = 0; way < 2; ++way) {
        packets[way] += other.packets[way];
        bytes[way] += other.bytes[way];
        drops[way] += other.drops[way];
    }
}

void TunnelCounters::open(uint32_t child, std::string name) {
    if (account_of_child_.size() >= limits::sas) {  // some have gone with no SaCommand
        for (auto& [other, account] : accounts_) see_children(account);
    }
    if (const auto old = account_of_child_.find(child); old != account_of_child_.end()) close(*old->second, child);
    if (accounts_.size() >= account_of_child_.size() + most_closed_names && !accounts_.contains(name))
        std::erase_if(accounts_, [](const auto& named) { return named.second.children.empty(); });
    Account& account = accounts_[std::move(name)];
    account.children.push_back({child});
    account_of_child_[child] = &account;
}

bool TunnelCounters::see(Child& child) {
    const auto report_of = [&](Direction direction, uint32_t spi,
                               const Address& remote) -> std::optional<SaReport> {
        const auto way = static_cast<uint32_t>(direction);
        const std::vector<SaReport> found = enclave_.report({way, spi, remote}, 1);
        if (found.empty() || found[0].child != child.spi || found[0].parameters.direction != direction) return {};
        child.last_seen.packets[way] = found[0].usage.packets;
        child.last_seen.bytes[way] = found[0].usage.bytes;
        child.last_seen.drops[way] = found[0].drops;
        return found[0];
    };
    const std::optional<SaReport> in = report_of(Direction::in, child.spi, {});
    if (!in) return false;
    const std::optional<SaReport> out = report_of(Direction::out, in->outbound_spi, in->parameters.remote);
    child.sending_to = out && out->standby == 0 ? out->parameters.remote : Address();
    child.inner_mtu = out ? std::optional(out->inner_mtu) : std::nullopt;
    return true;
}

void TunnelCounters::see_children(Account& account) {
    for (size_t index = account.children.size(); index-- != 0;) {
        if (!see(account.children[index])) close(account, account.children[index].spi);
    }
}

void TunnelCounters::close(Account& account, uint32_t spi) {
    const auto child = std::ranges::find(account.children, spi, &Child::spi);
    account.closed.add(child->last_seen);
    account.children.erase(child);
    account_of_child_.erase(spi);
}

void TunnelCounters::control_sa(const SaCommand& command) {
    if (command.what != SaCommandType::stop_sending && command.what != SaCommandType::remove) return;
    const auto found = account_of_child_.find(command.child);
    if (found == account_of_child_.end()) return;
    Account& account = *found->second;
    see(*std::ranges::find(account.children, command.child, &Child::spi));
    if (command.what == SaCommandType::remove) close(account, command.child);
}

void TunnelCounters::write_account(JsonWriter& json, const Account& account) {
    Totals totals = account.closed;
    Address sending_to;
    std::optional<uint32_t> inner_mtu;
    for (const Child& child : account.children) {
        totals.add(child.last_seen);
        if (child.sending_to.valid()) sending_to = child.sending_to;
        if (child.inner_mtu) inner_mtu = std::min(*child.inner_mtu, inner_mtu.value_or(UINT32_MAX));
    }
    for (const Direction direction : {Direction::in, Direction::out}) {
        const auto way = static_cast<size_t>(direction);
        const auto write_totals = [&] {
            json.member("packets", totals.packets[way]);
            json.member("bytes", totals.bytes[way]);
            json.member("drops", totals.drops[way]);
        };
        json.member(direction == Direction::in ? "in" : "out", JsonObject(write_totals));
    }
    if (sending_to.valid()) json.member("sending_to", to_text(sending_to));
    if (inner_mtu) json.member("inner_mtu", inner_mtu);
}

std::optional<Buffer> TunnelCounters::write(JsonWriter& json, Bytes first, bool all) {
    auto next = accounts_.lower_bound(std::string(first.begin(), first.end()));
    json.item(JsonObject([&] {
        for (size_t seen = 0; next != accounts_.end() && (all || seen < children_in_a_page); ++next) {
            seen += std::max<size_t>(next->second.children.size(), 1);
            see_children(next->second);
            json.member(next->first, JsonObject([&] { write_account(json, next->second); }));
        }
    }));
    return next != accounts_.end() ? std::optional(copy_of(text_bytes(next->first))) : std::nullopt;
}

}  // namespace egw::host
