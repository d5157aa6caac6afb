#include "elements/arp_table.hh"

namespace miniclick {

void ArpTable::expire(uint64_t now, uint64_t timeout) {
    while (timeout != 0 && !by_age_.empty() && now - by_age_.front().since > timeout) forget(by_age_.front().ip);
}

ArpTable::Entry& ArpTable::find_or_add(IpAddress ip, uint64_t now, size_t max_entries) {
    if (const auto found = by_address_.find(ip); found != by_address_.end()) return *found->second;
    while (by_age_.size() >= max_entries) forget(by_age_.front().ip);
    return *(by_address_[ip] = by_age_.insert(by_age_.end(), {ip, now}));
}

std::vector<OwnedPacket> ArpTable::learn(const arp::Host& host, uint64_t now, size_t max_entries) {
    Entry& entry = find_or_add(host.ip, now, max_entries);
    entry.ethernet = host.ethernet;
    entry.since = now;
    by_age_.splice(by_age_.end(), by_age_, by_address_.at(host.ip));
    return release(entry);
}

void ArpTable::hold(Entry& entry, OwnedPacket packet, size_t max_packets) {
    waiting_.push_back(std::move(packet));
    ++entry.waiting;
    for (; waiting_.size() > max_packets; waiting_.pop_front()) {
        --by_address_.at(ip::next_hop(waiting_.front().get()))->waiting;
        ++drops_;
    }
}

std::vector<OwnedPacket> ArpTable::release(Entry& entry) {
    std::vector<OwnedPacket> released;
    if (std::exchange(entry.waiting, 0) == 0) return released;
    for (OwnedPacket& packet : waiting_) {
        if (ip::next_hop(packet.get()) == entry.ip) released.push_back(std::move(packet));
    }
    std::erase(waiting_, nullptr);
    return released;
}

void ArpTable::forget(IpAddress ip) {
    const auto found = by_address_.find(ip);
    if (found == by_address_.end()) return;
    drops_ += release(*found->second).size();
    by_age_.erase(found->second);
    by_address_.erase(found);
}

void ArpTable::clear() {
    drops_ += waiting_.size();
    waiting_.clear();
    by_address_.clear();
    by_age_.clear();
}

}  // namespace miniclick
