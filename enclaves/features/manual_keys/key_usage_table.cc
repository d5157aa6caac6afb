#include "features/manual_keys/key_usage_table.hh"

namespace egw::esp::manual_keys {

KeyUsageTable::Path KeyUsageTable::path_of(const Sa& sa) {
    const SaParameters& given = sa.parameters;
    return sa.inbound() ? Path(given.spi, given.remote, given.local) : Path(given.spi, given.local, given.remote);
}

// An inbound SA means that a peer sends with its key, unless it is the other end of our own outbound SA,
// as in a loop.
bool KeyUsageTable::has_other_sender(const Sa& sa) const {
    auto use = records_.lower_bound({sa.fingerprint, 0});
    for (; use != records_.end() && use->first.first == sa.fingerprint; ++use) {
        const Record& record = use->second;
        const bool outbound = use->first.second == 0;
        const bool other_path = record.live != nullptr ? path_of(*record.live) != path_of(sa)
                                                       : record.used() && record.path != path_of(sa);
        if (sa.inbound()) return outbound && other_path;
        if (outbound ? record.live != nullptr : other_path) return true;
    }
    return false;
}

Status KeyUsageTable::claim(Sa& sa) {
    if (sa.delivered()) return Status::ok;
    if (has_other_sender(sa)) return Status::second_sender;
    if (records_.size() >= limits::remembered_keys && records_.count(use_of(sa)) == 0) return Status::too_many_keys;
    Record& record = records_[use_of(sa)];
    record.live = &sa;
    if (record.used()) {
        sa.resume(record.usage);
        sa.keys.iv_base = record.iv_base;
    }
    return Status::ok;
}

void KeyUsageTable::release(const Sa& sa) {
    if (sa.delivered()) return;
    Record& record = records_.at(use_of(sa));
    record.live = nullptr;
    if (sa.usage.sequence > std::max(record.usage.sequence, sa.parameters.first_sequence)) {
        record = {nullptr, path_of(sa), sa.keys.iv_base, sa.usage};
    }
}

void KeyUsageTable::restore(const Sa& sa) {
    if (!sa.delivered()) records_.at(use_of(sa)).live = &sa;
}

void KeyUsageTable::forget(const Sa& sa) {
    const auto found = records_.find(use_of(sa));
    if (found != records_.end() && found->second.live == nullptr && !found->second.used()) records_.erase(found);
}

}  // namespace egw::esp::manual_keys
