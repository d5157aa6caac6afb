// Paces the tunnels that are waiting to start or to stop, so that a gateway with thousands floods neither its own
// sockets nor a peer that has many of them.
#pragma once

#include <algorithm>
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
    bool has_tunnels_to(const Address& address) const {
        const auto first = waiting_.lower_bound({address, 0});
        return first != waiting_.end() && first->first.first == address;
    }
    void clear() { *this = {limits_, busy_}; }

    // Slow answers mean that this machine or the path is overloaded, and more turns would only bring
    // retransmissions.
    void answered(const Tunnel& tunnel, Time now) {
        const auto turn = std::ranges::find(active_, &tunnel, &Turn::tunnel);
        if (turn == active_.end()) return;
        answer_time_ = std::max(std::chrono::ceil<Duration>(now - turn->began), answer_time_ * 15 / 16);
        answered_at_ = now;
    }

    // The next whose turn it is, if any.
    Tunnel* next(Time now) {
        if (waiting_.empty()) return nullptr;
        if (end_turns(now) >= limits_.at_once) return nullptr;
        const bool many_peers = waiting_.size() * limits_.for_a_peer > limits_.at_once;
        for (auto& [peer, queue] : waiting_) {
            const bool cautious = many_peers || queue.size() <= timing::few_tunnels || cautious_.contains(peer);
            size_t& turns = turns_of_peer_[peer];
            if (turns >= (cautious ? limits_.for_a_cautious_peer : limits_.for_a_peer)) continue;
            ++turns;
            Tunnel* tunnel = queue.front();
            queue.pop_front();
            is_waiting_.erase(tunnel);
            active_.push_back({now, tunnel, peer});
            if (queue.empty()) cautious_.erase(peer);
            if (queue.empty()) waiting_.erase(active_.back().peer);
            return tunnel;
        }
        return nullptr;
    }

    // After `next` has given nothing.
    Time deadline() const { return waiting_.empty() ? never : deadline_; }

private:
    using Peer = std::pair<Address, uint16_t>;  // several may be behind one NAT

    struct Turn {
        Time began;
        Tunnel* tunnel;
        Peer peer;
    };

    // Returns how many still count towards `at_once`. One that is late makes room for another peer's, since its
    // peer may be dead. It goes on counting for its own peer, which may only be busy.
    size_t end_turns(Time now) {
        if (answered_at_ + 2 * answer_time_ < now) answer_time_ = {};
        const Duration late_after = std::clamp(2 * answer_time_, limits_.late_after, limits_.counts_for);
        size_t on_time = 0;
        deadline_ = never;
        std::erase_if(active_, [&](const Turn& one) {
            const bool busy = (one.tunnel->*busy_)();
            const bool late = one.began + late_after <= now;
            if (busy && late && waiting_.contains(one.peer)) cautious_.insert(one.peer);
            const Time until = one.began + (late ? limits_.counts_for : late_after);
            if (!busy || until <= now) {
                if (--turns_of_peer_[one.peer] == 0) turns_of_peer_.erase(one.peer);
                return true;
            }
            on_time += late ? 0 : 1;
            deadline_ = std::min(deadline_, until);
            return false;
        });
        return on_time;
    }

    timing::QueueLimits limits_;
    bool (Tunnel::*busy_)() const;
    std::map<Peer, std::deque<Tunnel*>> waiting_;
    std::set<Peer> cautious_;
    std::set<Tunnel*> is_waiting_;
    std::deque<Turn> active_;
    std::map<Peer, size_t> turns_of_peer_;
    Duration answer_time_{};  // the longest among the recent ones, from the start of a turn
    Time answered_at_{};
    Time deadline_ = never;
};

}  // namespace egw::agent
