#include "host/manual_keys.hh"

namespace egw::host {

void ManualKeys::declare(const std::vector<ManualSa>& declared, bool dry_run) {
    const std::lock_guard held(mutex_);
    std::map<SaId, ManualSa> next;
    std::vector<SaId> removals;
    std::vector<const ManualSa*> additions;
    for (const ManualSa& sa : declared) {
        const SaId id = sa.parameters.id();
        if (!next.emplace(id, sa).second) throw Refusal(Status::duplicate_sa, &sa - declared.data());
        if (const auto old = declared_.find(id); old == declared_.end() || old->second != sa) {
            removals.push_back(id);  // its old form, or one that a handler added
            additions.push_back(&sa);
        }
    }
    for (const auto& [id, sa] : declared_) {
        if (!next.contains(id)) removals.push_back(id);
    }
    try {
        if (!removals.empty()) enclave_.change(removals, additions, dry_run);
    } catch (Refusal& refusal) {
        refusal.failed_index = refusal.failed_index < additions.size()
                                   ? additions[refusal.failed_index] - declared.data()
                                   : Refusal::no_index;
        throw;
    }
    if (!dry_run) declared_ = std::move(next);
}

void ManualKeys::withdraw_others(const std::vector<ManualSa>& declared) {
    std::vector<ManualSa> kept;
    {
        const std::lock_guard held(mutex_);
        for (const ManualSa& sa : declared) {
            const auto old = declared_.find(sa.parameters.id());
            if (old != declared_.end() && old->second == sa) kept.push_back(sa);
        }
    }
    declare(kept, false);
}

void ManualKeys::add(const ManualSa& sa) {
    enclave_.change({}, std::array{&sa});
}

void ManualKeys::remove(uint32_t spi, std::optional<Direction> direction, const Address& remote) {
    const std::lock_guard held(mutex_);
    std::vector<SaId> found;
    for (const Direction way : {Direction::in, Direction::out}) {
        if (direction.value_or(way) != way) continue;
        const SaId first{static_cast<uint32_t>(way), spi, way == Direction::out ? remote : Address{}};
        for (const SaReport& report : enclave_.report(first, 2)) {
            const SaParameters& sa = report.parameters;
            if (sa.direction == way && sa.spi == spi && (remote == Address{} || remote == sa.remote))
                found.push_back(sa.id());
        }
    }
    if (found.empty()) throw std::runtime_error("SPI: expected that of an SA, but there is no such SA");
    if (found.size() > 1)
        throw std::runtime_error("SPI: several SAs have it; expected DIRECTION or REMOTE as well");
    enclave_.change(found, {});
    declared_.erase(found.front());
}

}  // namespace egw::host
