// The one type in which secrets live.
#pragma once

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
