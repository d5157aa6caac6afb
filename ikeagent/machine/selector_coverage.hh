// Sees to it that every pair of a local and a remote subnet has a Child SA. It asks for all in one. If the peer
// narrows that or refuses it, it asks for each pair that is left.
#pragma once

#include <set>

#include "machine/children.hh"

namespace egw::agent {

class SelectorCoverage {
public:
    struct Subnets {
        Selectors local;  // both empty for all
        Selectors remote;
    };

    SelectorCoverage(const TunnelContext& shared, const Children& children)
        : shared_(shared), children_(children) {}

    void check_by(Time time) { due_ = std::min(due_, std::max(time, not_before_)); }
    void follow_settings(const Subnets& before);  // a pair that is wider than before is asked for once, whole
    Time deadline() const { return due_; }

    // What to ask for now, if anything. It goes on saying so until a Child SA covers it, or `refused`.
    std::optional<Subnets> next();
    void refused(const ike::Failure& failure);

    // Whether the tunnel has enough, whatever else the peer refuses.
    bool satisfied() const { return shared_.settings.any_subnets && children_.any_stays(); }

    // All that could be asked for has been refused.
    bool all_refused() const { return all_refused_; }

private:
    size_t pair_count() const { return shared_.settings.local.size() * shared_.settings.remote.size(); }
    Subnets pair(size_t index) const;
    void end_round(bool any_refused);

    const TunnelContext& shared_;
    const Children& children_;
    Time due_ = never;
    Time not_before_{};
    size_t pair_ = 0;  // those before it have been seen to in this round
    std::set<size_t> widened_;
    bool asked_for_widened_ = false;
    bool by_pairs_ = false;
    bool any_refused_ = false;
    bool all_refused_ = false;
};

}  // namespace egw::agent
