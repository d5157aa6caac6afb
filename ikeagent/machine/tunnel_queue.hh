// Paces the tunnels that are waiting to start or to stop, so that a gateway with thousands floods neither its own
// sockets nor a peer that has many of them.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "machine/tunnel.hh"

namespace egw::agent {

class TunnelQueue {
public:
    // `busy` says whether a tunnel that has had its turn still awaits its peer.
    TunnelQueue(timing::QueueLimits pace, bool (Tunnel::*busy)() const) : limits_(pace), busy_(busy) {}

    void add(Tunnel& tunnel) {
        if (is_waiting_.insert(&tunnel).second) waiting_[tunnel.peer_to_call()].push_back(&tunnel);
    }
    bool empty() const { return waiting_.empty(); }
    void clear() { *this = {limits_, busy_}; }

    // The next whose turn it is, if any. One that gets no quick answer stops counting.
    Tunnel* next(Time now) {
        if (waiting_.empty()) return nullptr;
        for (const Turn& one : active_) {
            if (one.until <= now && (one.tunnel->*busy_)() && waiting_.contains(one.peer))
                cautious_.insert(one.peer);
        }
        std::erase_if(active_, [&](const auto& one) { return one.until <= now || !(one.tunnel->*busy_)(); });
        std::map<Address, size_t> counts;
        for (const auto& one : active_) ++counts[one.peer];
        for (auto& [peer, queue] : waiting_) {
            if (active_.size() >= limits_.at_once) break;
            const bool cautious = queue.size() <= timing::few_tunnels || cautious_.contains(peer);
            if (counts[peer] >= (cautious ? limits_.for_a_cautious_peer : limits_.for_a_peer)) continue;
            Tunnel* tunnel = queue.front();
            queue.pop_front();
            is_waiting_.erase(tunnel);
            active_.push_back({now + limits_.counts_for, tunnel, peer});
            if (queue.empty()) cautious_.erase(peer);
            if (queue.empty()) waiting_.erase(active_.back().peer);
            return tunnel;
        }
        return nullptr;
    }

    // After `next` has given nothing.
    Time deadline() const { return waiting_.empty() ? never : active_.front().until; }

private:
    struct Turn {
        Time until;
        Tunnel* tunnel;
        Address peer;
    };

    timing::QueueLimits limits_;
    bool (Tunnel::*busy_)() const;
    std::map<Address, std::deque<Tunnel*>> waiting_;
    std::set<Address> cautious_;
    std::set<Tunnel*> is_waiting_;
    std::deque<Turn> active_;
};

}  // namespace egw::agent
