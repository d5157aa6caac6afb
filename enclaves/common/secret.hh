// The types in which secrets live.
#pragma once

#include <memory>

#include "platform/platform.hh"

namespace egw {

// Holds a plain value, cannot be copied, and wipes it at the end of its life.
template <typename Plain>
class Secret {
public:
    Secret() = default;
    Secret(const Secret&) = delete;
    Secret& operator=(const Secret&) = delete;
    ~Secret() { platform::wipe(&value_, sizeof value_); }

    Plain& operator*() { return value_; }
    const Plain& operator*() const { return value_; }
    Plain* operator->() { return &value_; }
    const Plain* operator->() const { return &value_; }

private:
    Plain value_{};
};

template <typename Item>
struct WipingAllocator {
    using value_type = Item;

    WipingAllocator() = default;
    template <typename Other>
    WipingAllocator(const WipingAllocator<Other>& /*other*/) {}

    Item* allocate(size_t count) { return std::allocator<Item>().allocate(count); }
    void deallocate(Item* items, size_t count) {
        platform::wipe(items, count * sizeof(Item));
        std::allocator<Item>().deallocate(items, count);
    }
    bool operator==(const WipingAllocator& /*other*/) const { return true; }
    bool operator!=(const WipingAllocator& /*other*/) const { return false; }
};

// For a secret whose size varies. All memory that it has had is wiped when it is given back.
using SecretBytes = std::vector<uint8_t, WipingAllocator<uint8_t>>;

// The libraries leave key material in dead stack frames. This reaches deeper than they do.
__attribute__((noinline)) inline void wipe_stack() {
    uint8_t below[49152];
    platform::wipe(below, sizeof below);
}

// Takes a time that depends on the size alone, which must be a multiple of 8.
inline bool equal_in_constant_time(Bytes one, Bytes other) {
    uint64_t difference = one.size() ^ other.size();
    for (size_t offset = 0; offset < one.size(); offset += 8) {
        difference |= one.u64(offset) ^ other.u64(offset);
        asm("" : "+r"(difference));  // the compiler may not stop at the first difference
    }
    return difference == 0;
}

}  // namespace egw
