// Paces the tunnels that are waiting to start, so that a gateway with thousands floods neither its own sockets
// nor a peer that has many of them.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "machine/tunnel.hh"

namespace egw::agent {

class StartQueue {
public:
    void add(Tunnel& tunnel) {
        if (is_waiting_.insert(&tunnel).second) waiting_[tunnel.settings().peer].push_back(&tunnel);
    }

    // The next whose turn it is, if any. One that gets no quick answer makes way.
    Tunnel* next(Time now) {
        if (waiting_.empty()) return nullptr;
        std::erase_if(starting_, [&](const auto& one) { return one.first <= now || !one.second->negotiating(); });
        std::map<Address, size_t> busy;
        for (const auto& one : starting_) ++busy[one.second->settings().peer];
        for (auto& [peer, queue] : waiting_) {
            if (starting_.size() >= timing::starting_at_once) break;
            if (busy[peer] >= timing::starting_for_a_peer) continue;
            Tunnel* tunnel = queue.front();
            queue.pop_front();
            if (queue.empty()) waiting_.erase(tunnel->settings().peer);
            is_waiting_.erase(tunnel);
            starting_.emplace_back(now + timing::start_makes_way, tunnel);
            return tunnel;
        }
        return nullptr;
    }

    // After `next` has given nothing.
    Time deadline() const { return waiting_.empty() ? never : starting_.front().first; }

private:
    std::map<Address, std::deque<Tunnel*>> waiting_;
    std::set<Tunnel*> is_waiting_;
    std::deque<std::pair<Time, Tunnel*>> starting_;
};

}  // namespace egw::agent
