#include "esp/key_ledger.hh"

namespace egw::esp {

// An inbound SA means that a peer sends with its key, unless it has our outbound SA's own SPI:
// then it is the other end of that same SA, as in a loop.
bool KeyLedger::has_other_sender(const Sa& sa) const {
    auto use = records_.lower_bound({sa.fingerprint, 0});
    for (; use != records_.end() && use->first.first == sa.fingerprint; ++use) {
        const bool outbound = use->first.second == 0;
        const Record& record = use->second;
        const bool other_spi = (record.live_spi != 0 ? record.live_spi : record.spi) != sa.parameters.spi;
        if (sa.inbound()) return outbound && other_spi;
        if (outbound ? record.live_spi != 0 : other_spi) return true;
    }
    return false;
}

Status KeyLedger::claim(Sa& sa) {
    if (has_other_sender(sa)) return Status::second_sender;
    if (records_.size() >= limits::remembered_keys && records_.count(use_of(sa)) == 0) return Status::too_many_keys;
    Record& record = records_[use_of(sa)];
    record.live_spi = sa.parameters.spi;
    if (record.spi != 0) {
        sa.resume(record.usage);
        sa.keys->iv_base = record.iv_base;
    }
    return Status::ok;
}

void KeyLedger::release(const Sa& sa) {
    const auto found = records_.find(use_of(sa));
    Record& record = found->second;
    record.live_spi = 0;

    // An SA that did nothing, such as one in a refused change, leaves no trace.
    if (sa.usage.sequence > std::max(record.usage.sequence, sa.parameters.first_sequence)) {
        record = {0, sa.parameters.spi, sa.keys->iv_base, sa.usage};
    }
    if (record.spi == 0) records_.erase(found);
}

}  // namespace egw::esp
