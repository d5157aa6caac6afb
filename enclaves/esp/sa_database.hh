// The SAD of RFC 4301 4.4.2. Any number of threads may look up; a change needs all of them out.
#pragma once

#include <map>

#include "esp/policy_database.hh"
#include "esp/sa.hh"

namespace egw::esp {

class SaDatabase {
public:
    using Owner = std::unique_ptr<Sa>;

    // All or nothing; a dry run is always nothing. `failed_index` is the addition that failed.
    Status change(const std::vector<SaId>& removals, std::vector<Owner> additions, bool dry_run,
                  uint32_t& failed_index);

    struct Update {
        std::vector<SaId> removals;  // in order
        std::vector<Owner> additions;
        std::unique_ptr<const PolicyDatabase> policy{};  // if there is a new one
    };

    // All or nothing; throws. `pause` returns a guard that keeps packets out. They wait for one short step at a
    // time, and the old policy is freed after the last. SAs may end ahead of that only if nothing can then fail.
    template <typename Pause>
    void update(Update update, Pause pause) {
        const std::vector<Sa*> affected = affected_by(update);
        const size_t step = std::max(least_removals_in_a_step, update.removals.size() / most_steps);
        while (update.additions.empty() && update.removals.size() > step) {
            [[maybe_unused]] const auto paused = pause();
            remove_last(update.removals, step);
        }
        [[maybe_unused]] const auto paused = pause();
        finish(update, affected);
    }
    void update(Update update) {  // where only one thread uses the database
        this->update(std::move(update), [] { return nullptr; });
    }

    // Before any SA is added. The tracker must outlast all changes.
    void track_keys(KeyTracker& tracker) { key_tracker_ = &tracker; }

    Status control_sa(const SaCommand& command);

    Sa* find_inbound(uint32_t spi) const {
        Sa* const* found = by_spi_.find(spi);
        return found != nullptr ? *found : nullptr;
    }

    // If `peer` is an address, only SAs to it count; and likewise for a path ID. The interface ID must be the SA's.
    Sa* find_outbound(const IpPacket& packet, const Address& peer = {}, uint64_t path_id = 0,
                      uint32_t interface_id = 0) const;

    // Whether a packet may arrive under that SA (RFC 4301 5.2 and 6.2).
    bool admits(const Sa& sa, const IpPacket& packet) const;

    // Whether a policy is in force, and has no tunnel for it.
    bool outside_policy(const Flow& flow) const { return policy_ != nullptr && policy_->owner(flow) == 0; }

    // For making those two searches a step at a time.
    void prefetch_inbound(uint32_t spi) const { by_spi_.prefetch(spi); }
    const SelectorIndex<Sa>& by_selector() const { return by_selector_; }

    const std::map<SaId, Owner>& all() const { return sas_; }

private:
    using Node = std::map<SaId, Owner>::node_type;

    // A step can cost a time slice if the pausing thread shares its core with a worker.
    static constexpr size_t least_removals_in_a_step = 32, most_steps = 32;

    bool may_carry(const Sa& sa, const Flow& flow) const {
        return !unlikely(sa.overlapped) || policy_->owner(flow) == sa.tunnel;
    }
    bool has_tunnel(const Flow& flow) const { return policy_ != nullptr && policy_->owner(flow) != 0; }
    std::vector<Sa*> affected_by(const Update& update) const;
    void remove_last(std::vector<SaId>& removals, size_t count);
    void finish(Update& update, const std::vector<Sa*>& affected);
    Status add(Owner& sa);
    Status move(Sa& inbound, Sa* outbound, const Address& address, uint16_t port);
    void withdraw(const Sa& sa);
    Node extract(const SaId& id);
    void reinsert(Node node);
    void discard(const Sa& sa);

    std::map<SaId, Owner> sas_;
    FlatMap<Sa*> by_spi_;
    SelectorIndex<Sa> by_selector_;
    std::unique_ptr<const PolicyDatabase> policy_;  // only a gateway with a tenant has one
    KeyTracker* key_tracker_ = nullptr;
    uint64_t last_priority_ = 0;
};

}  // namespace egw::esp
