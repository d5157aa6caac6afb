#include "ip/neighbours.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw {
namespace {

constexpr MacAddress broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

// An ARP frame, by offset from the Ethernet header.
namespace arp {
constexpr size_t kind = 12, operation = 20, sender_mac = 22, sender = 28, target_mac = 32, target = 38, size = 42;
constexpr uint64_t ipv4_over_ethernet = 0x0806'0001'0800'0604;  // at `kind`
constexpr uint16_t request = 1, reply = 2;
}  // namespace arp

std::string mac_text(const MacAddress& mac) {
    std::string text;
    for (const uint8_t& byte : mac) text.append(text.empty() ? "" : ":").append(host::to_hex({&byte, 1}));
    return text;
}

}  // namespace

std::string ipv4_text(uint32_t address) {
    return host::to_text(Address{uint64_t{address} << 32, 0, 4});
}

void Neighbours::set_interface(const Interface& interface) {
    auto old_ages = std::exchange(own_ages_, {});
    if (interface.link != interface_.link) entries_.clear();
    if (interface.link != interface_.link || interface.mac != interface_.mac) old_ages.clear();
    interface_ = interface;
    for (const uint32_t address : interface_.addresses) {
        if (!old_ages.contains(address)) announce(address);
        own_ages_[address] = old_ages[address];
    }
}

const MacAddress* Neighbours::find(uint32_t hop) {
    if (const auto found = entries_.find(hop); found != entries_.end()) {
        found->second.used = true;
        return &found->second.mac;
    }
    if (hop == UINT32_MAX) return &broadcast_mac;
    if (hop >> 28 != 0xe) return nullptr;
    group_ = {0x01, 0x00};  // RFC 1112 6.4
    MutableBytes(group_).set_u32(2, 0x5e000000 | (hop & 0x7fffff));
    return &group_;
}

void Neighbours::hold(uint32_t hop, Bytes packet) {
    if (hop == 0) {
        ++no_next_hop_;
        return;
    }
    Unresolved& neighbour = unresolved_[hop];
    if (neighbour.packets++ == 0) {
        neighbour.requests = 1;
        request(hop, broadcast_mac);
    }
    Buffer frame(ethernet_header_size + packet.size());
    MutableBytes(frame).set(ethernet_header_size, packet);
    waiting_bytes_ += frame.size();
    waiting_.push_back({hop, std::move(frame)});
    while (waiting_.size() > max_waiting || waiting_bytes_ > max_waiting_bytes) drop_oldest();
}

void Neighbours::drop_oldest() {
    const Waiting& oldest = waiting_.front();
    if (--unresolved_.at(oldest.hop).packets == 0) unresolved_.erase(oldest.hop);
    waiting_bytes_ -= oldest.frame.size();
    waiting_.pop_front();
    ++evicted_;
}

void Neighbours::receive(Bytes frame) {
    if (frame.size() < arp::size || frame.u64(arp::kind) != arp::ipv4_over_ethernet) return;
    const uint16_t operation = frame.u16(arp::operation);
    const auto mac = frame.load<MacAddress>(arp::sender_mac);
    const uint32_t sender = frame.u32(arp::sender);
    const uint32_t target = frame.u32(arp::target);
    if ((operation != arp::request && operation != arp::reply) || (mac[0] & 1) != 0 || mac == MacAddress()) return;

    // Any packet updates a neighbour that we know or want. None adds another, so a flood cannot fill the table.
    if (entries_.contains(sender) || unresolved_.contains(sender)) learn(sender, mac);
    if (operation == arp::reply) {
        ++replies_;
    } else if (interface_.answers && own_ages_.contains(target) && (mac != interface_.mac || sender != target)) {
        send(arp::reply, mac, target, sender);
    }
}

void Neighbours::learn(uint32_t address, const MacAddress& mac) {
    if (entries_.size() == max_entries && !entries_.contains(address)) entries_.erase(entries_.begin());
    Entry& entry = entries_[address];
    entry = {.mac = mac, .permanent = entry.permanent};
    if (unresolved_.erase(address) == 0) return;
    for (Waiting& one : waiting_) {
        if (one.hop != address) continue;
        waiting_bytes_ -= one.frame.size();
        write_ethernet_header(one.frame, mac, interface_.mac, ethertype_ipv4);
        frames_.push_back(std::move(one.frame));
    }
    std::erase_if(waiting_, [&](const Waiting& one) { return one.hop == address; });
}

void Neighbours::insert_permanent(uint32_t address, const MacAddress& mac) {
    learn(address, mac);
    entries_.at(address).permanent = true;
}

// Ages count calls, so a router that was stopped for a while gives up on nobody without asking first.
void Neighbours::advance(uint64_t second) {
    if (const uint64_t before = std::exchange(second_, second); before == second || before == 0) return;
    for (auto& [address, age] : own_ages_) {
        if (std::ranges::count(announce_again_after, ++age) != 0) announce(address);
    }
    retry_unresolved();
    for (auto entry = entries_.begin(); entry != entries_.end();)
        entry = keep(entry->first, entry->second) ? std::next(entry) : entries_.erase(entry);
}

void Neighbours::retry_unresolved() {
    if (std::erase_if(unresolved_, [](const auto& one) { return one.second.requests == max_requests; }) != 0) {
        const auto given_up = [&](const Waiting& one) { return !unresolved_.contains(one.hop); };
        for (const Waiting& one : waiting_) waiting_bytes_ -= given_up(one) ? one.frame.size() : 0;
        timed_out_ += std::erase_if(waiting_, given_up);
    }
    for (auto& [address, neighbour] : unresolved_) {
        ++neighbour.requests;
        request(address, broadcast_mac);
    }
}

// RFC 1122 2.3.2.1: a neighbour in use is asked again, first at the MAC address that it had. Its packets still go.
bool Neighbours::keep(uint32_t address, Entry& entry) {
    if (++entry.age < recheck_after || entry.permanent) return true;
    if (!entry.used) return entry.age < forget_after;
    if (entry.requests == max_requests) return false;
    request(address, entry.requests++ == 0 ? entry.mac : broadcast_mac);
    return true;
}

void Neighbours::request(uint32_t address, const MacAddress& to) {
    ++requests_;
    send(arp::request, to, interface_.addresses.front(), address);
}

// RFC 5227 2.3.
void Neighbours::announce(uint32_t address) {
    send(arp::request, broadcast_mac, address, address);
}

void Neighbours::send(uint16_t operation, const MacAddress& to, uint32_t sender, uint32_t target) {
    const MutableBytes frame = frames_.emplace_back(arp::size);
    write_ethernet_header(frame, to, interface_.mac, ethertype_arp);
    frame.set_u64(arp::kind, arp::ipv4_over_ethernet);
    frame.set_u16(arp::operation, operation);
    frame.set(arp::sender_mac, interface_.mac);
    frame.set_u32(arp::sender, sender);
    if (operation == arp::reply) frame.set(arp::target_mac, to);
    frame.set_u32(arp::target, target);
}

std::string Neighbours::table() const {
    std::string text;
    for (const auto& [address, entry] : entries_)
        text += ipv4_text(address) + " 1 " + mac_text(entry.mac) + " " + std::to_string(entry.age) + "\n";
    for (const auto& [address, neighbour] : unresolved_) {
        text += ipv4_text(address) + " 0 " + mac_text(broadcast_mac) + " " +
                std::to_string(neighbour.requests - 1) + "\n";
    }
    return text;
}

DropCounts Neighbours::drops() const {
    return {{"arp_timeout", timed_out_}, {"arp_queue_full", evicted_}, {"no_next_hop", no_next_hop_}};
}

}  // namespace egw
