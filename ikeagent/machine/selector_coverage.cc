#include "machine/selector_coverage.hh"

#include "wire/ike/selectors.hh"

namespace egw::agent {

SelectorCoverage::Subnets SelectorCoverage::pair(size_t index) const {
    const TunnelSettings& settings = shared_.settings;
    return {{settings.local[index / settings.remote.size()]}, {settings.remote[index % settings.remote.size()]}};
}

void SelectorCoverage::follow_settings(const Subnets& before) {
    widened_.clear();
    for (size_t index = pair_ = 0; index < pair_count(); ++index) {
        const Subnets one = pair(index);
        if (!ike::all_within(one.local, before.local) || !ike::all_within(one.remote, before.remote))
            widened_.insert(index);
    }
    check_by(shared_.context.now);
}

std::optional<SelectorCoverage::Subnets> SelectorCoverage::next() {
    if (due_ > shared_.context.now) return std::nullopt;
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
    end_round(any_refused_ && !satisfied());
    return std::nullopt;
}

void SelectorCoverage::refused(const ike::Failure& failure) {
    using ike::NotifyType;
    due_ = shared_.context.now;
    if (failure.notify == NotifyType::temporary_failure) {
        due_ = shared_.after_collision();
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

void SelectorCoverage::end_round(bool any_refused) {
    not_before_ = any_refused ? shared_.context.now + timing::after_refusal : Time();
    due_ = any_refused ? not_before_ : never;
    all_refused_ = any_refused && !children_.any_stays();
    pair_ = 0;
    by_pairs_ = any_refused_ = false;
}

}  // namespace egw::agent
