// A packet as it is handed to the enclave, and its private copy.
#pragma once

#include "common/host_memory.hh"
#include "wire/limits.hh"

namespace egw::esp {

// A Slot, checked.
struct Input {
    void prefetch() const { buffer.prefetch(size); }

    HostBuffer buffer;
    size_t size;
};

// It lies in a frame that has limits::esp_headroom before it and limits::esp_tailroom after it. So views of a fixed
// size may reach past its ends, and their bounds are checked at compile time. A bad slot's copy is empty.
class PacketCopy {
public:
    PacketCopy() = default;
    PacketCopy(MutableBytes frame, size_t size) : data_(frame.data() + limits::esp_headroom), size_(size) {
        if (frame.size() < limits::esp_growth + size) __builtin_trap();
    }

    size_t size() const { return size_; }
    MutableBytes bytes() const { return {data_, size_}; }
    MutableBytes frame() const { return {data_ - limits::esp_headroom, limits::esp_growth + size_}; }

    MutableBytes before() const { return {data_ - limits::esp_headroom, limits::esp_headroom}; }
    MutableBytes start() const { return {data_, limits::esp_tailroom}; }
    MutableBytes ending() const { return {data_ + size_ - limits::esp_headroom, limits::esp_headroom}; }
    MutableBytes after() const { return {data_ + size_, limits::esp_tailroom}; }

private:
    uint8_t* data_ = nullptr;
    size_t size_ = 0;
};

}  // namespace egw::esp
