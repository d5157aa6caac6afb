// What an ECall returns, and what an enclave says of itself.
#pragma once

#include <cstdint>

namespace egw {

enum class Status : uint32_t {
    ok,
    bad_argument,
    wrong_state,  // started twice, or used before it was started
    unsupported_cpu,
    no_randomness,
    out_of_memory,
    too_many_sas,
    too_many_keys,
    duplicate_sa,
    second_sender,
    no_such_sa,
    enclave_failed,  // from the host's side: the call did not get in, or the enclave is gone
};

// Trust rule 11. It is part of the image, so no host can change what an image says.
enum class Protection : uint32_t { none, simulated, debug_hardware, hardware };

}  // namespace egw
