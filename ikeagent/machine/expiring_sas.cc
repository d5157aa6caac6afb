#include "machine/expiring_sas.hh"

#include "machine/timing.hh"

namespace egw::agent {

void ExpiringSas::keep_sa(uint64_t sa, std::vector<Buffer> last_response) {
    context_.tunnel_of_sa.erase(sa);
    responses_[sa] = std::move(last_response);
    sas_.emplace(context_.now + timing::closed_sa_answers, sa);
}

bool ExpiringSas::receive(uint64_t sa, const Datagram& datagram) {
    const auto found = responses_.find(sa);
    if (found == responses_.end()) return false;
    ike::Call call;
    call.sa = sa;
    call.data = datagram.message;
    if (context_.call(call).receive_result == ike::ReceiveResult::repeated)
        context_.repeat(sa, datagram.path, found->second);
    return true;
}

void ExpiringSas::keep_child(uint32_t child) {
    children_.emplace(context_.now + timing::old_child_receives, child);
}

void ExpiringSas::inherit(uint32_t child, const Address& peer, Duration lifetime) {
    if (!inherited_.insert(child).second) return;
    inherited_by_peer_.emplace(peer, child);
    children_.emplace(context_.now + lifetime, child);
}

void ExpiringSas::peer_has_new_child(const Address& peer) {
    for (auto [inherited, end] = inherited_by_peer_.equal_range(peer); inherited != end; ++inherited)
        keep_child(inherited->second);
    inherited_by_peer_.erase(peer);
}

void ExpiringSas::end_inherited(const Address& peer) {
    std::erase_if(inherited_by_peer_, [&](const auto& inherited) {
        if (peer != Address() && inherited.first != peer) return false;
        remove_conflicting(inherited.second);
        return true;
    });
}

void ExpiringSas::remove_conflicting(uint32_t child) {
    if (inherited_.erase(child) != 0) context_.control_sa(child, SaCommandType::remove);
}

void ExpiringSas::advance() {
    while (!children_.empty() && children_.begin()->first <= context_.now) {
        const uint32_t child = children_.extract(children_.begin()).mapped();
        inherited_.erase(child);
        if (!context_.tunnel_of_child.contains(child)) context_.control_sa(child, SaCommandType::remove);
    }
    while (!sas_.empty() && sas_.begin()->first <= context_.now) {
        const uint64_t sa = sas_.extract(sas_.begin()).mapped();
        responses_.erase(sa);
        context_.forget(sa);
    }
}

Time ExpiringSas::deadline() const {
    return std::min(children_.empty() ? never : children_.begin()->first,
                    sas_.empty() ? never : sas_.begin()->first);
}

}  // namespace egw::agent
