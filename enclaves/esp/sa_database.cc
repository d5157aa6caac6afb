#include "esp/sa_database.hh"

namespace egw::esp {

// Only additions allocate, so neither going back nor finishing can fail.
Status SaDatabase::change(const std::vector<SaId>& removals, std::vector<Owner> additions, bool dry_run,
                          uint32_t& failed_index) {
    std::vector<Node> removed;
    std::vector<Node> undone;
    std::vector<SaId> added;
    removed.reserve(removals.size());  // running out of memory here has changed nothing yet
    undone.reserve(additions.size());
    added.reserve(additions.size());

    for (const SaId& id : removals) {
        if (sas_.count(id) != 0) removed.push_back(extract(id));
    }
    Status status = Status::ok;
    for (failed_index = 0; failed_index < additions.size(); ++failed_index) {
        const SaId id = additions[failed_index]->parameters.id();
        status = add(additions[failed_index]);
        if (status != Status::ok) break;
        added.push_back(id);
    }

    if (status == Status::ok && !dry_run) {
        for (const Node& gone : removed) discard(*gone.mapped());
        return status;
    }
    for (auto id = added.rbegin(); id != added.rend(); ++id) undone.push_back(extract(*id));
    for (Node& kept : removed) reinsert(std::move(kept));
    for (const Node& gone : undone) discard(*gone.mapped());
    if (status != Status::ok) discard(*additions[failed_index]);
    return status;
}

// The SAs that will be there after the update, and whose `overlapped` its policy may change.
std::vector<Sa*> SaDatabase::affected_by(const Update& update) const {
    std::vector<Sa*> affected;
    if (update.policy == nullptr) return affected;
    for (const auto& [id, sa] : sas_) {
        if (sa->overlapped != update.policy->overlapped(sa->tunnel) &&
            !std::binary_search(update.removals.begin(), update.removals.end(), id))
            affected.push_back(sa.get());
    }
    for (const Owner& sa : update.additions) affected.push_back(sa.get());
    return affected;
}

void SaDatabase::remove_last(std::vector<SaId>& removals, size_t count) {
    for (; count != 0; --count, removals.pop_back()) {
        if (sas_.count(removals.back()) != 0) discard(*extract(removals.back()).mapped());
    }
}

void SaDatabase::finish(Update& update, const std::vector<Sa*>& affected) {
    if (update.additions.empty()) {
        remove_last(update.removals, update.removals.size());
    } else {
        uint32_t failed_index = 0;
        const Status status = change(update.removals, std::move(update.additions), false, failed_index);
        require(status == Status::ok, status);
    }
    if (update.policy != nullptr) policy_.swap(update.policy);
    for (Sa* sa : affected) sa->overlapped = policy_->overlapped(sa->tunnel);
}

// An ICMP error holds part of the packet that caused it, so it belongs to that packet's tunnel, if there is one.
Sa* SaDatabase::find_outbound(const IpPacket& packet, const Address& peer, uint64_t path_id,
                              uint32_t interface_id) const {
    const auto find = [&](const Flow& flow) {
        return by_selector_.find(flow, [&](const Sa& sa) {
            return (peer.version == 0 || peer == sa.parameters.remote) && (path_id == 0 || path_id == sa.path_id) &&
                   sa.interface_id == interface_id && may_carry(sa, flow);
        });
    };
    if (const std::optional<Flow> quoted = quoted_flow(packet)) {
        Sa* sa = find(reversed(*quoted));
        if (sa != nullptr || has_tunnel(reversed(*quoted))) return sa;
    }
    return find(flow_of(packet));
}

bool SaDatabase::admits(const Sa& sa, const IpPacket& packet) const {
    const auto covers = [&](const Flow& flow) {
        return matches(sa.local_selectors, flow, flow.source) &&
               matches(sa.remote_selectors, flow, flow.destination) && may_carry(sa, flow);
    };
    if (const std::optional<Flow> quoted = quoted_flow(packet)) {
        // No peer may pose as a host of another tunnel. Route-based tunnels cover every router's address.
        const uint64_t by_source = policy_ != nullptr ? policy_->owner(reversed(flow_of(packet))) : 0;
        if (covers(*quoted) && !(sa.extension && sa.extension->strict_selectors))
            return by_source == 0 || by_source == route_based_tunnels || by_source == sa.tunnel;
        if (sa.tunnel != 0 && has_tunnel(*quoted)) return false;
    }
    return covers(reversed(flow_of(packet)));
}

// If it fails, the SA is still the caller's, to discard.
Status SaDatabase::add(Owner& sa) {
    const SaId id = sa->parameters.id();
    sa->priority = ++last_priority_;
    sa->overlapped = policy_ != nullptr && policy_->overlapped(sa->tunnel);
    if (sas_.count(id) != 0) return Status::duplicate_sa;
    if (sas_.size() >= limits::sas) return Status::too_many_sas;
    bool claimed = false;
    try {
        const Status status = key_tracker_ != nullptr ? key_tracker_->claim(*sa) : Status::ok;
        if (status != Status::ok) return status;
        claimed = true;
        if (sa->inbound()) {
            by_spi_[id.spi] = sa.get();
        } else if (!sa->standby) {
            by_selector_.insert(*sa);
        }
        Owner& place = sas_[id];
        place = std::move(sa);
        return Status::ok;
    } catch (const std::bad_alloc&) {
        if (claimed) withdraw(*sa);
        return Status::out_of_memory;
    }
}

Status SaDatabase::control_sa(const SaCommand& command) {
    Sa* inbound = find_inbound(command.child);
    if (inbound == nullptr || !inbound->delivered()) return Status::no_such_sa;
    const SaId outbound_id{static_cast<uint32_t>(Direction::out), inbound->outbound_spi,
                           inbound->parameters.remote};
    const auto found = sas_.find(outbound_id);
    Sa* outbound = found != sas_.end() && found->second->child == command.child ? found->second.get() : nullptr;

    std::vector<SaId> removals;
    uint32_t failed_index = 0;
    switch (command.what) {
        case SaCommandType::send:
            if (outbound == nullptr) return Status::no_such_sa;
            if (!outbound->standby) return Status::ok;
            by_selector_.erase(*outbound);  // what an earlier try left, if it ran out of memory
            outbound->priority = ++last_priority_;
            by_selector_.insert(*outbound);
            outbound->standby = false;
            return Status::ok;
        case SaCommandType::stand_by:
            if (outbound == nullptr) return Status::no_such_sa;
            by_selector_.erase(*outbound);
            outbound->standby = true;
            return Status::ok;
        case SaCommandType::move:
            return move(*inbound, outbound, command.address, command.port);
        case SaCommandType::remove:
            removals.push_back(inbound->parameters.id());
            [[fallthrough]];
        case SaCommandType::stop_sending:
            if (outbound != nullptr) removals.push_back(outbound_id);
            return change(removals, {}, false, failed_index);
    }
    return Status::bad_argument;
}

// The host carries the packets, so it gains nothing by choosing where they are addressed.
Status SaDatabase::move(Sa& inbound, Sa* outbound, const Address& address, uint16_t port) {
    if (!inbound.in_udp() || port == 0 || !address.valid() || address.version != inbound.parameters.local.version)
        return Status::bad_argument;
    const auto readdress = [&](Sa& sa) {
        if (address != sa.parameters.remote) sa.path_mtu = sa.parameters.mtu;  // it is another path
        sa.parameters.remote = address;
        sa.parameters.remote_udp_port = port;
        sa.move_throttle = {};
    };
    if (outbound != nullptr) {
        const SaId old_id = outbound->parameters.id();
        const SaId new_id{old_id.direction, old_id.spi, address};
        if (address != old_id.remote && sas_.count(new_id) != 0) return Status::duplicate_sa;
        Node node = sas_.extract(old_id);
        node.key() = new_id;
        readdress(*outbound);
        sas_.insert(std::move(node));
    }
    readdress(inbound);
    return Status::ok;
}

// Frees the SA's SPI and key for another, and nothing else.
void SaDatabase::withdraw(const Sa& sa) {
    if (sa.inbound()) by_spi_.erase(sa.parameters.spi);
    if (key_tracker_ != nullptr) key_tracker_->release(sa);
}

SaDatabase::Node SaDatabase::extract(const SaId& id) {
    Node node = sas_.extract(id);
    withdraw(*node.mapped());
    return node;
}

void SaDatabase::reinsert(Node node) {
    Sa& sa = *node.mapped();
    if (sa.inbound()) by_spi_[sa.parameters.spi] = &sa;  // the table never shrinks, so it has room
    if (key_tracker_ != nullptr) key_tracker_->restore(sa);
    sas_.insert(std::move(node));
}

void SaDatabase::discard(const Sa& sa) {
    if (!sa.inbound()) by_selector_.erase(sa);
    if (key_tracker_ != nullptr) key_tracker_->forget(sa);
}

}  // namespace egw::esp
