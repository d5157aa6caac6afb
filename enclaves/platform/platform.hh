// All that differs between the backends. sgx/ and soft/ each implement it.
#pragma once

#include "wire/provisioning.hh"

namespace egw::platform {

Protection protection();

// True if no part of the range is the enclave's.
bool is_host_memory(const void* start, size_t size);

// Nothing after it runs on a guess about a check before it.
inline void stop_speculation() {
    __builtin_ia32_lfence();
}

// One step of waiting for another thread. If the enclave has crashed, that one never comes, so this one ends too.
void spin();

// The host's side of each must have passed is_host_memory, and in SGX each begins by stopping speculation. Bytes
// that share an aligned word with the range may be read and written back as they were.
void copy_from_host(void* to, const void* host, size_t size);
void copy_to_host(void* host, const void* from, size_t size);

bool fill_random(MutableBytes bytes);

// Zeroes memory in a way that the compiler keeps.
void wipe(void* start, size_t size);

// Local attestation. Only the enclave that made `target`, on this machine, can verify the report.
Report make_report(const std::optional<Report>& target, const std::array<uint8_t, 64>& data);
bool verify_report(const Report& report);

// Sealing. Only an enclave with this measurement, on this machine with this CPUSVN, gets the same 16 bytes for a
// salt.
SealingSalt new_sealing_salt();
[[nodiscard]] bool derive_sealing_key(const SealingSalt& salt, MutableBytes key);

uint64_t peak_heap();  // in bytes; 0 if the enclave has no heap of its own

// Tells the multi-buffer library what the CPU has, where it cannot ask.
void assume_cpu_features(uint64_t features);

}  // namespace egw::platform
