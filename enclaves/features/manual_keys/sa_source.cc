#include "features/manual_keys/sa_source.hh"

namespace egw::esp::manual_keys {
namespace {

template <typename Plain>
bool read_host_list(std::vector<Plain>& list, const void* host, uint32_t count, size_t limit) {
    if (count > limit) return false;
    list.resize(count);
    return read_host(list.data(), host, count);
}

}  // namespace

Status ManualKeySource::read_sa(const ManualSaRequest* host, SaDatabase::Owner& sa) const {
    Secret<ManualSaRequest> request;
    Selectors local;
    Selectors remote;
    if (!read_host(&*request, host) ||
        !read_host_list(local, request->local_selectors, request->local_count, limits::selectors) ||
        !read_host_list(remote, request->remote_selectors, request->remote_count, limits::selectors) ||
        validation_error(request->parameters, local, remote) != nullptr) {
        return Status::bad_argument;
    }
    sa = std::make_unique<Sa>(request->parameters, std::move(local), std::move(remote));
    const CipherEngine& cipher = state_.workers[0]->cipher();
    sa->fingerprint = cipher.fingerprint(sa->suite, request->keys);
    return cipher.expand(sa->parameters, request->keys, sa->keys) ? Status::ok : Status::no_randomness;
}

Status ManualKeySource::change_sas(const void* host_change, uint32_t& failed_index) {
    SaChange change{};
    std::vector<SaId> removals;
    if (!read_host(&change, host_change) ||
        !read_host_list(removals, change.removals, change.removal_count, 2 * limits::sas) ||
        !is_host_array<ManualSaRequest>(change.additions, change.addition_count)) {
        return Status::bad_argument;
    }
    if (change.addition_count > limits::sas) return Status::too_many_sas;
    if (change.addition_count != 0 &&
        (state_.local_ike.has_tenant() || (!in_use() && state_.source_in_use() != nullptr)))
        return Status::has_tenant;

    // Keys are expanded while traffic still flows.
    std::vector<SaDatabase::Owner> additions(change.addition_count);
    for (failed_index = 0; failed_index < additions.size(); ++failed_index) {
        const Status status = read_sa(change.additions + failed_index, additions[failed_index]);
        if (status != Status::ok) return status;
    }
    const WorkersPaused paused(state_);
    const Status status = state_.database.change(removals, std::move(additions), change.dry_run != 0, failed_index);
    if (status == Status::ok && change.addition_count != 0 && change.dry_run == 0) took_key_ = true;
    return status;
}

}  // namespace egw::esp::manual_keys
