// The anti-replay window of RFC 4303 3.4.3, kept as a ring of bits so that it never shifts.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "common/cache_aligned.hh"

namespace egw {

// One thread at a time may change it. Any may read it meanwhile, to spare the cipher a plain replay.
class ReplayWindow {
public:
    // One of size 0 has no memory, and is never asked.
    explicit ReplayWindow(uint32_t size) : size_(size) {
        while (word_count_ * 64 < size) word_count_ *= 2;
        if (size != 0) lines_.reset(new Line[(word_count_ + words_in_line - 1) / words_in_line]);
        restart_after(0);
    }

    // From now on, only numbers above `last` are fresh.
    void restart_after(uint64_t last) {
        if (!lines_) return;
        for (uint64_t i = 0; i < word_count_; ++i) word(i * 64) = ~uint64_t{0};
        top_ = last;
    }

    // RFC 4303 A2.2: the first number with these low bits that is not below the window.
    uint64_t extend(uint32_t low) const {
        const uint64_t top = top_.load(std::memory_order_relaxed);
        const uint64_t bottom = top < size_ ? 0 : top - size_ + 1;
        return bottom + static_cast<uint32_t>(low - bottom);
    }

    void prefetch(uint64_t number) const { __builtin_prefetch(&word(number)); }

    bool is_fresh(uint64_t number) const {
        const uint64_t top = top_.load(std::memory_order_acquire);
        return number > top ||
               (top - number < size_ && (word(number).load(std::memory_order_relaxed) & bit(number)) == 0);
    }

    // For an authentic packet only. False if its number is not fresh.
    bool accept(uint64_t number) {
        if (!is_fresh(number)) return false;
        const uint64_t top = top_.load(std::memory_order_relaxed);
        if (number > top && number - top > 1) clear(top + 1, number - top - 1);
        word(number).store(word(number).load(std::memory_order_relaxed) | bit(number), std::memory_order_relaxed);
        if (number > top) top_.store(number, std::memory_order_release);
        return true;
    }

    // Makes an accepted number fresh again, if it is still in the window.
    void forget(uint64_t number) {
        if (top_.load(std::memory_order_relaxed) - number < size_) clear(number, 1);
    }

private:
    // Two SAs share no line, so threads with an SA each never wait for one another.
    static constexpr size_t words_in_line = cache_line / sizeof(uint64_t);
    struct Line : CacheAligned {
        std::atomic<uint64_t> words[words_in_line];
    };

    // The bits of numbers that were skipped still tell of numbers that are a whole ring older.
    void clear(uint64_t first, uint64_t count) {
        for (count = std::min<uint64_t>(count, word_count_ * 64); count != 0;) {
            const uint64_t here = std::min(count, 64 - first % 64);
            const uint64_t bits = ~uint64_t{0} >> (64 - here) << first % 64;
            word(first).store(word(first).load(std::memory_order_relaxed) & ~bits, std::memory_order_relaxed);
            first += here;
            count -= here;
        }
    }

    static uint64_t bit(uint64_t number) { return uint64_t{1} << number % 64; }
    std::atomic<uint64_t>& word(uint64_t number) const {
        const size_t place = number / 64 & (word_count_ - 1);
        return lines_[place / words_in_line].words[place % words_in_line];
    }

    std::atomic<uint64_t> top_{0};
    uint32_t size_;
    uint32_t word_count_ = 1;
    std::unique_ptr<Line[]> lines_;
};

}  // namespace egw
