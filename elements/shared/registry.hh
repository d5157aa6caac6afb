// Things that belong to the process and outlive a graph, such as enclaves and ports, found by name.
#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace egw {

// A new graph is initialised before the old one is freed, so what both name is never let go. What only
// a refused or a replaced graph named ends with it.
template <typename Name, typename Resource>
class Registry {
public:
    template <typename Make>
    std::shared_ptr<Resource> find_or_make(const Name& name, Make make) {
        const std::lock_guard held(mutex_);
        if (const auto found = entries_.find(name); found != entries_.end()) {
            ++found->second.users;
        } else {
            entries_.emplace(name, Entry{make(), 1});
        }
        return {entries_.at(name).resource.get(), [this, name](Resource*) { release(name); }};
    }

private:
    struct Entry {
        std::unique_ptr<Resource> resource;
        unsigned users;
    };

    // Under the lock, so that a successor is made only when this one is gone.
    void release(const Name& name) {
        const std::lock_guard held(mutex_);
        if (--entries_.at(name).users == 0) entries_.erase(name);
    }

    std::map<Name, Entry> entries_;
    std::mutex mutex_;
};

}  // namespace egw
