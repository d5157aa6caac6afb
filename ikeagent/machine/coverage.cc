#include "machine/coverage.hh"

namespace egw::agent {

std::optional<Coverage::Subnets> Coverage::next() {
    if (due_ > scope_.context.now) return std::nullopt;
    by_pairs_ = by_pairs_ || children_.any_stays();
    if (!by_pairs_) return Subnets();

    const TunnelSettings& settings = scope_.settings;
    for (; pair_ < pair_count(); ++pair_) {
        const Subnets pair{{settings.local[pair_ / settings.remote.size()]},
                           {settings.remote[pair_ % settings.remote.size()]}};
        if (any_compatible(pair.local, pair.remote) && !children_.overlaps(pair.local, pair.remote)) return pair;
    }
    end_round(any_refused_);
    return std::nullopt;
}

void Coverage::refused(const ike::Failure& failure) {
    using ike::NotifyType;
    due_ = scope_.context.now;
    if (failure.notify == NotifyType::temporary_failure) {
        due_ = scope_.after_collision();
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
