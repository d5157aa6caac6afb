// SAs whose keys the host knows, for labs and tests: how the host gives them to EnclaveESP.
#pragma once

#include "wire/sa.hh"

extern "C" {

// Applies a SaChange. If an addition is at fault, its index is written to the uint32_t `failed_index_out`.
uint32_t esp_change_sas(void* change, void* failed_index_out);
}

namespace egw {

struct ManualSaRequest {
    SaParameters parameters;
    SaKeys keys;
    const Selector* local_selectors;
    const Selector* remote_selectors;
    uint32_t local_count;
    uint32_t remote_count;
};

// Removals, then additions: all of them or none. Removing an SA that is not there is no error.
struct SaChange {
    const SaId* removals;
    const ManualSaRequest* additions;
    uint32_t removal_count;
    uint32_t addition_count;
    uint64_t dry_run;  // if set, only says whether the change would be accepted
};

}  // namespace egw
