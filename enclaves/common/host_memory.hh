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

}  // namespace egw
