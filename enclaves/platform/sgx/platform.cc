// The platform inside an SGX enclave, on hardware or in the SDK's simulation.
#include "platform/platform.hh"

#include <sgx_lfence.h>
#include <sgx_trts.h>
#include <sgx_utils.h>

extern "C" size_t g_peak_heap_used;  // the SDK's allocator keeps it

namespace {

// Visits the aligned words under a range, saying which of each word's bytes belong to it. An enclave
// starts and ends on a page, so these words are the host's if the range is.
template <typename Visit>
void for_each_word(const void* start, size_t size, Visit visit) {
    const size_t skipped = reinterpret_cast<uintptr_t>(start) % 8;
    auto* word = reinterpret_cast<volatile uint64_t*>(reinterpret_cast<uintptr_t>(start) - skipped);
    if (skipped != 0) {
        const size_t count = size < 8 - skipped ? size : 8 - skipped;
        visit(*word++, skipped, count);
        size -= count;
    }
    for (; size >= 8; size -= 8) visit(*word++, 0, 8);
    if (size != 0) visit(*word, 0, size);
}

}  // namespace

namespace egw::platform {

Protection protection() {
#if ENCLAVEGW_SGX_SIMULATION
    return Protection::simulated;
#else
    const bool debug = (sgx_self_report()->body.attributes.flags & SGX_FLAGS_DEBUG) != 0;
    return debug ? Protection::debug_hardware : Protection::hardware;
#endif
}

bool is_host_memory(const void* start, size_t size) {
    if (start == nullptr || sgx_is_outside_enclave(start, size) == 0) return false;
    sgx_lfence();
    return true;
}

// Host memory is touched only in whole aligned words: other reads and writes can expose stale enclave
// data (INTEL-SA-00657, INTEL-SA-00615). The SDK's own copies fence every byte of a misaligned packet.
void copy_from_host(void* to, const void* host, size_t size) {
    auto* target = static_cast<uint8_t*>(to);
    for_each_word(host, size, [&](volatile uint64_t& word, size_t skipped, size_t count) {
        uint64_t value = word >> 8 * skipped;
        if (count == sizeof value) {
            __builtin_memcpy(target, &value, sizeof value);
        } else {
            for (size_t i = 0; i < count; ++i, value >>= 8) target[i] = value;
        }
        target += count;
    });
}

void copy_to_host(void* host, const void* from, size_t size) {
    const auto* source = static_cast<const uint8_t*>(from);
    for_each_word(host, size, [&](volatile uint64_t& word, size_t skipped, size_t count) {
        uint64_t value = 0;
        if (count == sizeof value) {
            __builtin_memcpy(&value, source, sizeof value);
        } else {
            value = word;
            for (size_t i = 0; i < count; ++i) reinterpret_cast<uint8_t*>(&value)[skipped + i] = source[i];
        }
        word = value;
        source += count;
    });
}

bool fill_random(MutableBytes bytes) {
    return sgx_read_rand(bytes.data(), bytes.size()) == SGX_SUCCESS;
}

void wipe(void* start, size_t size) {
    memset_s(start, size, 0, size);
}

uint64_t peak_heap() {
    return g_peak_heap_used;
}

}  // namespace egw::platform
