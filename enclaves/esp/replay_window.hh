// The anti-replay window of RFC 4303 3.4.3, kept as a ring of words so that it never shifts.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

namespace egw::esp {

// One thread at a time may change it. Any may read it meanwhile, to spare the cipher a plain replay.
class ReplayWindow {
public:
    explicit ReplayWindow(uint32_t size) : size_(size) {
        while (word_count_ * 64 < size + 63) word_count_ *= 2;
        words_.reset(new std::atomic<uint64_t>[word_count_]);
        restart_after(0);
    }

    // From now on, only numbers above `last` are fresh.
    void restart_after(uint64_t last) {
        for (uint32_t i = 0; i < word_count_; ++i) words_[i] = ~uint64_t{0};
        word(last) = ~uint64_t{0} >> (63 - last % 64);
        top_ = last;
    }

    // RFC 4303 A2.2: the first number with these low bits that is not below the window.
    uint64_t extend(uint32_t low) const {
        const uint64_t top = top_.load(std::memory_order_relaxed);
        const uint64_t bottom = top < size_ ? 0 : top - size_ + 1;
        return bottom + static_cast<uint32_t>(low - bottom);
    }

    bool is_fresh(uint64_t number) const {
        const uint64_t top = top_.load(std::memory_order_acquire);
        return number > top ||
               (top - number < size_ && (word(number).load(std::memory_order_relaxed) & bit(number)) == 0);
    }

    // For an authentic packet only. False if its number is not fresh.
    bool accept(uint64_t number) {
        if (!is_fresh(number)) return false;
        const uint64_t top = top_.load(std::memory_order_relaxed);
        if (number > top) {
            const uint64_t entered = std::min<uint64_t>(number / 64 - top / 64, word_count_);
            for (uint64_t i = 1; i <= entered; ++i) word(top + i * 64).store(0, std::memory_order_relaxed);
            top_.store(number, std::memory_order_release);
        }
        word(number).store(word(number).load(std::memory_order_relaxed) | bit(number), std::memory_order_relaxed);
        return true;
    }

private:
    static uint64_t bit(uint64_t number) { return uint64_t{1} << number % 64; }
    std::atomic<uint64_t>& word(uint64_t number) const { return words_[number / 64 & (word_count_ - 1)]; }

    std::atomic<uint64_t> top_{0};
    uint32_t size_;
    uint32_t word_count_ = 1;
    std::unique_ptr<std::atomic<uint64_t>[]> words_;
};

}  // namespace egw::esp
