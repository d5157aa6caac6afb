#include "esp/sa_database.hh"

namespace egw::esp {

Status SaDatabase::change(const std::vector<SaId>& removals, std::vector<Owner> additions, bool rehearsal,
                          uint32_t& culprit) {
    std::vector<Owner> removed;
    std::vector<SaId> added;
    removed.reserve(removals.size());  // running out of memory here has changed nothing yet
    added.reserve(additions.size());

    for (const SaId& id : removals) {
        if (Owner sa = unlink(id)) removed.push_back(std::move(sa));
    }
    Status status = Status::ok;
    for (culprit = 0; culprit < additions.size(); ++culprit) {
        const SaId id = additions[culprit]->parameters.id();
        additions[culprit]->serial = ++last_serial_;
        status = link(std::move(additions[culprit]));
        if (status != Status::ok) break;
        added.push_back(id);
    }

    if (status != Status::ok || rehearsal) {
        for (auto id = added.rbegin(); id != added.rend(); ++id) unlink(*id);
        for (Owner& sa : removed) link(std::move(sa));  // into the room that they left
    }
    return status;
}

Status SaDatabase::link(Owner sa) {
    const SaId id = sa->parameters.id();
    if (sas_.count(id) != 0) return Status::duplicate_sa;
    if (sas_.size() >= limits::sas) return Status::too_many_sas;
    bool claimed = false;
    try {
        if (const Status status = ledger_.claim(*sa); status != Status::ok) return status;
        claimed = true;
        if (sa->inbound()) {
            by_spi_[id.spi] = sa.get();
        } else {
            by_selector_.insert(*sa);
        }
        Owner& place = sas_[id];
        place = std::move(sa);
        return Status::ok;
    } catch (const std::bad_alloc&) {
        if (claimed) unindex(*sa);
        return Status::out_of_memory;
    }
}

SaDatabase::Owner SaDatabase::unlink(const SaId& id) {
    const auto found = sas_.find(id);
    if (found == sas_.end()) return nullptr;
    Owner sa = std::move(found->second);
    sas_.erase(found);
    unindex(*sa);
    return sa;
}

void SaDatabase::unindex(const Sa& sa) {
    if (sa.inbound()) {
        by_spi_.erase(sa.parameters.spi);
    } else {
        by_selector_.erase(sa);
    }
    ledger_.release(sa);
}

}  // namespace egw::esp
