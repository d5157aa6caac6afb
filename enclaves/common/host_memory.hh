// Trust rule 7: the only way in or out of host memory. Check the pointer, copy once, use the copy.
#pragma once

#include <algorithm>

#include "common/cache_aligned.hh"
#include "platform/platform.hh"

namespace egw {

// Counts are 32 bits wide, so their size in bytes cannot overflow.
template <typename Plain>
bool is_host_array(const void* host, uint32_t count) {
    return count == 0 || platform::is_host_memory(host, sizeof(Plain) * count);
}

template <typename Plain>
[[nodiscard]] bool read_host(Plain* to, const void* host, uint32_t count = 1) {
    if (!is_host_array<Plain>(host, count)) return false;
    if (count != 0) platform::copy_from_host(to, host, sizeof(Plain) * count);
    return true;
}

template <typename Plain>
[[nodiscard]] bool write_host(void* host, const Plain* from, uint32_t count = 1) {
    static_assert(__has_unique_object_representations(Plain), "padding would carry enclave memory out");
    if (!is_host_array<Plain>(host, count)) return false;
    if (count != 0) platform::copy_to_host(host, from, sizeof(Plain) * count);
    return true;
}

// For words by which host and enclave signal while both are running.
inline bool is_host_word(const void* host) {
    return reinterpret_cast<uintptr_t>(host) % sizeof(uint64_t) == 0 && is_host_array<uint64_t>(host, 1);
}

// The word must have passed is_host_word, or lie in a structure that has been checked.
inline uint64_t read_host_word(const void* host) {
    return __atomic_load_n(static_cast<const uint64_t*>(host), __ATOMIC_ACQUIRE);
}
inline void write_host_word(void* host, uint64_t value) {
    __atomic_store_n(static_cast<uint64_t*>(host), value, __ATOMIC_RELEASE);
}

// A packet's buffer in host memory, checked once for the way in and the way out.
class HostBuffer {
public:
    HostBuffer() = default;

    // It has no room at all unless the whole of it is the host's.
    HostBuffer(uint8_t* host, uint32_t capacity)
        : bytes_(platform::is_host_memory(host, capacity) ? MutableBytes(host, capacity) : MutableBytes()) {}

    // For the same code to work on a packet that is to stay inside.
    static HostBuffer kept_inside(MutableBytes own) {
        HostBuffer buffer;
        buffer.bytes_ = own;
        return buffer;
    }

    size_t capacity() const { return bytes_.size(); }
    void prefetch(size_t size) const { prefetch_lines<true>(bytes_.data(), std::min(size, bytes_.size())); }
    void read(MutableBytes to, size_t offset = 0) const {
        platform::copy_from_host(to.data(), bytes_.slice(offset, to.size()).data(), to.size());
    }
    void write(Bytes from) const {
        platform::copy_to_host(bytes_.first(from.size()).data(), from.data(), from.size());
    }

private:
    MutableBytes bytes_;
};

}  // namespace egw
