// Sees to it that every pair of a local and a remote subnet has a Child SA. It asks for all in one. If the peer
// narrows that or refuses it, it asks for each pair that is left.
#pragma once

#include <set>

#include "machine/children.hh"

namespace egw::agent {

class Coverage {
public:
    struct Subnets {
        Selectors local;  // both empty for all
        Selectors remote;
    };

    Coverage(const Scope& scope, const Children& children) : scope_(scope), children_(children) {}

    void check_by(Time time) { due_ = std::min(due_, std::max(time, not_before_)); }
    void follow_settings(const Subnets& before);  // a pair that is wider than before is asked for once, whole
    Time deadline() const { return due_; }

    // What to ask for now, if anything. It goes on saying so until a Child SA covers it, or `refused`.
    std::optional<Subnets> next();
    void refused(const ike::Failure& failure);

    // All that could be asked for has been refused.
    bool hopeless() const { return hopeless_; }

private:
    size_t pair_count() const { return scope_.settings.local.size() * scope_.settings.remote.size(); }
    Subnets pair(size_t index) const;
    void end_round(bool any_refused);

    const Scope& scope_;
    const Children& children_;
    Time due_ = never;
    Time not_before_{};
    size_t pair_ = 0;  // those before it have been seen to in this round
    std::set<size_t> widened_;
    bool asked_for_widened_ = false;
    bool by_pairs_ = false;
    bool any_refused_ = false;
    bool hopeless_ = false;
};

}  // namespace egw::agent
