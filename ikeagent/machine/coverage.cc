#include "machine/coverage.hh"

#include "wire/ike/selectors.hh"

namespace egw::agent {

Coverage::Subnets Coverage::pair(size_t index) const {
    const TunnelSettings& settings = scope_.settings;
    return {{settings.local[index / settings.remote.size()]}, {settings.remote[index % settings.remote.size()]}};
}

void Coverage::follow_settings(const Subnets& before) {
    widened_.clear();
    for (size_t index = pair_ = 0; index < pair_count(); ++index) {
        const Subnets one = pair(index);
        if (!ike::all_within(one.local, before.local) || !ike::all_within(one.remote, before.remote))
            widened_.insert(index);
    }
    check_by(scope_.context.now);
}

std::optional<Coverage::Subnets> Coverage::next() {
    if (due_ > scope_.context.now) return std::nullopt;
    by_pairs_ = by_pairs_ || children_.any_stays();
    if (!by_pairs_) {
        widened_.clear();
        return Subnets();
    }

    for (; pair_ < pair_count(); ++pair_) {
        Subnets one = pair(pair_);
        asked_for_widened_ = widened_.erase(pair_) != 0;
        if (any_compatible(one.local, one.remote) &&
            (asked_for_widened_ || !children_.overlaps(one.local, one.remote)))
            return one;
    }
    end_round(any_refused_);
    return std::nullopt;
}

void Coverage::refused(const ike::Failure& failure) {
    using ike::NotifyType;
    due_ = scope_.context.now;
    if (failure.notify == NotifyType::temporary_failure) {
        due_ = scope_.after_collision();
        if (by_pairs_ && asked_for_widened_) widened_.insert(pair_);
    } else if (by_pairs_) {
        any_refused_ = true;
        ++pair_;
    } else if (pair_count() > 1 && (failure.notify == NotifyType::ts_unacceptable ||
                                    failure.notify == NotifyType::single_pair_required)) {
        by_pairs_ = true;
    } else {
        end_round(true);
    }
}

void Coverage::end_round(bool any_refused) {
    not_before_ = any_refused ? scope_.context.now + timing::after_refusal : Time();
    due_ = any_refused ? not_before_ : never;
    hopeless_ = any_refused && !children_.any_stays();
    pair_ = 0;
    by_pairs_ = any_refused_ = false;
}

}  // namespace egw::agent
