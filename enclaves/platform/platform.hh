// All that differs between the backends. sgx/ and soft/ each implement it.
#pragma once

#include "wire/bytes.hh"
#include "wire/status.hh"

namespace egw::platform {

Protection protection();

// True if no part of the range is the enclave's. Nothing after it runs speculatively on a false answer.
bool is_host_memory(const void* start, size_t size);

// The host's side of each must have passed is_host_memory. Bytes that share an aligned word with
// the range may be read and written back as they were.
void copy_from_host(void* to, const void* host, size_t size);
void copy_to_host(void* host, const void* from, size_t size);

bool fill_random(MutableBytes bytes);

// Zeroes memory in a way that the compiler keeps.
void wipe(void* start, size_t size);

// Tells the multi-buffer library what the CPU has, where it cannot ask.
void assume_cpu_features(uint64_t features);

}  // namespace egw::platform
