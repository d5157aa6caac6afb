// ESP packets that arrive before their SA. A responder may send on a new Child SA as soon as it has made it, and
// its packets can overtake its response, or at least the installing of our end.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "wire/bytes.hh"

namespace egw {

// Any thread may call these.
class EarlyPackets {
public:
    static constexpr size_t most_bytes = 4 << 20;  // in all; past it, packets go their usual way

    bool expecting() const { return expecting_.load(std::memory_order_relaxed); }

    void expect(uint32_t spi) {
        const std::lock_guard held(mutex_);
        packets_[spi];
        expecting_ = true;
    }

    // True if it has kept a copy.
    bool keep(uint32_t spi, Bytes packet) {
        const std::lock_guard held(mutex_);
        const auto found = packets_.find(spi);
        if (found == packets_.end() || bytes_ + cost(packet) > most_bytes) return false;
        found->second.push_back(copy_of(packet));
        bytes_ += cost(packet);
        return true;
    }

    // In the order in which they came.
    std::vector<Buffer> release(uint32_t spi) {
        const std::lock_guard held(mutex_);
        std::vector<Buffer> packets = std::move(packets_[spi]);
        packets_.erase(spi);
        for (const Buffer& packet : packets) bytes_ -= cost(packet);
        expecting_ = !packets_.empty();
        return packets;
    }

    void clear() {
        const std::lock_guard held(mutex_);
        packets_.clear();
        bytes_ = 0;
        expecting_ = false;
    }

private:
    static size_t cost(Bytes packet) { return packet.size() + 64; }

    std::mutex mutex_;
    std::unordered_map<uint32_t, std::vector<Buffer>> packets_;
    size_t bytes_ = 0;
    std::atomic<bool> expecting_{false};
};

}  // namespace egw
