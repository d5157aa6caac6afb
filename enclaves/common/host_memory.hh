// Trust rule 7: the only way in or out of host memory. Check the pointer, copy once, use the copy.
#pragma once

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

// A packet's buffer in host memory, checked once for the way in and the way out.
class HostBuffer {
public:
    HostBuffer() = default;

    // It has no room at all unless the whole of it is the host's.
    HostBuffer(uint8_t* host, uint32_t capacity)
        : bytes_(platform::is_host_memory(host, capacity) ? MutableBytes(host, capacity) : MutableBytes()) {}

    size_t capacity() const { return bytes_.size(); }
    void read(MutableBytes to) const {
        platform::copy_from_host(to.data(), bytes_.first(to.size()).data(), to.size());
    }
    void write(Bytes from) const {
        platform::copy_to_host(bytes_.first(from.size()).data(), from.data(), from.size());
    }

private:
    MutableBytes bytes_;
};

}  // namespace egw
