// The traffic selectors of one side of an SA or a tunnel. Most have only one, which is kept in place.
#pragma once

#include <memory>

#include "esp/flow.hh"

namespace egw::esp {

class SelectorList {
public:
    // There must be at least one.
    explicit SelectorList(Selectors all)
        : first_(all.front()), all_(all.size() > 1 ? std::make_unique<Selectors>(std::move(all)) : nullptr) {}

    const Selector& front() const { return first_; }
    const Selector* begin() const { return all_ ? all_->data() : &first_; }
    const Selector* end() const { return begin() + size(); }
    size_t size() const { return all_ ? all_->size() : 1; }

private:
    Selector first_;
    std::unique_ptr<const Selectors> all_;
};

inline bool matches(const SelectorList& side, const Flow& flow, const FlowEnd& end) {
    for (const Selector& one : side) {
        if (matches(one, flow, end)) return true;
    }
    return false;
}

}  // namespace egw::esp
