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
    events_waiting,  // esp_process succeeded, and esp_take_events has something
    crypto_failed,

    // The attested channel and what it carries.
    bad_message,
    bad_version,
    bad_signature,
    bad_report,
    wrong_tenant,
    wrong_gateway,
    wrong_role,
    wrong_measurement,
    old_policy,
    bad_record,  // forged, replayed, or from another channel
    has_manual_keys,
    has_tenant,
    same_serial,  // as the policy in force, with other content
    stale_proof,
    bad_certificate,
    bad_sealed_state,
    sealed_elsewhere,
    has_policy,
    bad_policy,
    bad_credential,
    no_policy,
    not_paired,

    no_such_tunnel,
    no_such_endpoint,
    bad_wrapped_key,  // stale or foreign
    enclave_failed,   // from the host's side: the call did not get in, or the enclave is gone

    // Network functions.
    no_such_stage,
    no_such_kind,
    wrong_title,
    wrong_capacity,
    old_rules,
    bad_rules,
    no_such_output,
    no_secret,  // the rules are encrypted, and the key has not come
    tenants_only,
    move_overtaken,  // by a packet or a change
    retired,

    // Clients.
    no_such_application,
    revoked,
    no_free_address,
    old_configuration,
    no_such_session,
    admitted_before,
    cookie_needed,  // this and the next are the agent's
    too_many_clients,

    too_many_macsec_keys,
    withdrawn,  // a certificate, by the policy's CertificateScope
    old_epoch,
    bad_revocation_list,
    wrong_arguments,
    not_the_tenants_query,
};

// Ends a control call, which then returns the status.
struct Refused {
    Status status;
};

inline void require(bool condition, Status otherwise) {
    if (!condition) throw Refused{otherwise};
}

// Trust rule 11. It is part of the image, so no host can change what an image says.
enum class Protection : uint32_t { none, simulated, debug_hardware, hardware };

}  // namespace egw
