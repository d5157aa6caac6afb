#include "machine/endpoints.hh"

#include <algorithm>

namespace egw::agent {

std::set<std::string> Endpoints::configure(const TenantSettings& settings) {
    std::set<std::string> to_rekey;
    std::map<std::string_view, std::vector<const TunnelSettings*>> tunnels;
    for (const TunnelSettings& tunnel : settings.tunnels) {
        for (const std::string& endpoint : tunnel.endpoints) tunnels[endpoint].push_back(&tunnel);
    }
    std::map<std::string, EndpointLink> others = std::exchange(links_, {});
    for (const EndpointSettings& endpoint : settings.endpoints) {
        const auto old = others.find(endpoint.name);
        if (old != others.end() && old->second.settings().address == endpoint.address)
            links_.insert(others.extract(old));
        EndpointLink& link = links_.try_emplace(endpoint.name, context_, expiring_sas_, endpoint).first->second;
        for (const std::string& tunnel : link.serve(tunnels[endpoint.name])) to_rekey.insert(tunnel);
    }
    for (auto& [name, link] : others) link.stop();
    return to_rekey;
}

void Endpoints::attach(const std::vector<InstalledChild>& installed) {
    context_.protected_children.clear();
    for (const InstalledChild& child : installed) {
        if (child.action == egw::Action::terminate) continue;
        context_.protected_children.insert(child.spi);
        for (auto& [name, link] : links_) {
            if (!attached_ && (child.action == egw::Action::forward || child.remote == link.settings().address))
                link.inherit(child.spi);
        }
    }
    attached_ = true;
    for (auto& [name, link] : links_) link.reconcile();
    advance();
}

void Endpoints::stop() {
    for (auto& [name, link] : links_) link.stop();
    release();
}

void Endpoints::reset() {
    held_datagrams_.clear();
    for (auto& [name, link] : links_) link.reset();
}

EndpointLink* Endpoints::find(const Address& address) {
    const auto found =
        std::ranges::find_if(links_, [&](const auto& one) { return one.second.settings().address == address; });
    return found != links_.end() ? &found->second : nullptr;
}

const EndpointLink* Endpoints::receive(const Datagram& datagram) {
    EndpointLink* link = find(datagram.path.remote);
    if (link == nullptr || datagram.path.local != context_.settings.inside_address) return nullptr;
    const bool made = link->receive(datagram.message);
    link->advance();
    release();
    return made ? link : nullptr;
}

void Endpoints::send_forwarded_sa(size_t first_action) {
    HeldDatagrams waiting{context_.now + timing::endpoints_go_first};
    for (auto& [child, forwarded_sa] : std::exchange(context_.forwarded_sas, {})) {
        const auto found = links_.find(forwarded_sa.holder);
        if (found == links_.end()) continue;
        const bool responsive = found->second.responsive();
        const uint64_t record = found->second.send_forwarded_sa(child, std::move(forwarded_sa.record));
        if (responsive) waiting.records.emplace_back(forwarded_sa.holder, record);
    }
    if (waiting.records.empty()) return;
    std::vector<Action>& actions = context_.actions;
    const auto datagrams =
        std::stable_partition(actions.begin() + first_action, actions.end(),
                              [](const Action& one) { return !std::holds_alternative<Datagram>(one); });
    for (auto action = datagrams; action != actions.end(); ++action)
        waiting.datagrams.push_back(std::get<Datagram>(std::move(*action)));
    actions.erase(datagrams, actions.end());
    held_datagrams_.push_back(std::move(waiting));
}

void Endpoints::release() {
    const auto awaited = [&](const std::pair<std::string, uint64_t>& record) {
        const auto found = links_.find(record.first);
        return found != links_.end() && found->second.awaits(record.second);
    };
    held_datagrams_.remove_if([&](const HeldDatagrams& waiting) {
        if (context_.now < waiting.until && std::ranges::any_of(waiting.records, awaited)) return false;
        std::ranges::copy(waiting.datagrams, std::back_inserter(context_.actions));
        return true;
    });
}

void Endpoints::advance() {
    for (auto& [name, link] : links_) link.advance();
    release();
}

Time Endpoints::deadline() const {
    Time next = held_datagrams_.empty() ? never : held_datagrams_.front().until;
    for (const auto& [name, link] : links_) next = std::min(next, link.deadline());
    return next;
}

}  // namespace egw::agent
