#include "host/refusal.hh"

#include <string>

#include "wire/limits.hh"

namespace egw::host {
namespace {

std::string explain(Status status) {
    switch (status) {
        case Status::unsupported_cpu:
            return "the crypto library needs a CPU with AES-NI, PCLMULQDQ and SSE4.2";
        case Status::no_randomness:
            return "the enclave could get no random numbers";
        case Status::out_of_memory:
            return "the enclave is out of memory; start it with a higher CAPACITY";
        case Status::too_many_sas:
            return "an enclave holds at most " + std::to_string(limits::sas) + " SAs";
        case Status::too_many_keys:
            return "an enclave takes at most " + std::to_string(limits::remembered_keys) +
                   " manual keys in its life";
        case Status::too_many_macsec_keys:
            return "an enclave takes at most " + std::to_string(limits::macsec_keys) + " MACsec keys in its life";
        case Status::duplicate_sa:
            return "SPI: expected a new one, but an SA with this SPI and direction exists";
        case Status::second_sender:
            return "KEY: expected a key of its own, but another SA has used this one, and two senders repeat "
                   "nonces";
        case Status::no_such_sa:
            return "the enclave has no such SA";
        case Status::crypto_failed:
            return "the enclave's crypto library failed; it may be out of memory";
        case Status::bad_message:
            return "the message to the enclave is malformed";
        case Status::bad_version:
            return "the message or the policy has a format that this enclave does not know";
        case Status::bad_signature:
            return "the tenant's signature does not cover this";
        case Status::bad_report:
            return "the other enclave's report is not for this exchange, this machine or this backend";
        case Status::wrong_tenant:
            return "the enclave belongs to another tenant";
        case Status::wrong_gateway:
            return "the enclave belongs to another of the tenant's gateways";
        case Status::wrong_role:
            return "the other end of the channel has the wrong role";
        case Status::wrong_measurement:
            return "the policy does not name an enclave's measurement; it may be for another build or backend";
        case Status::old_policy:
            return "the enclave has seen a newer policy";
        case Status::bad_record:
            return "the record has been opened before, is damaged, or is for another enclave";
        case Status::has_manual_keys:
            return "the enclave has taken a manual key, so it takes no tenant";
        case Status::has_tenant:
            return "the enclave has a tenant, so it takes no manual key";
        case Status::has_policy:
            return "the enclave has heard from its tenant, so it takes no sealed state";
        case Status::same_serial:
            return "the enclave has another policy or rule set of the same version";
        case Status::stale_proof:
            return "the proof is not for this exchange: it is replayed, or made with another key";
        case Status::bad_certificate:
            return "the tenant has not certified the other enclave for this place";
        case Status::bad_sealed_state:
            return "the sealed state is damaged, or is from another machine or another version of its microcode";
        case Status::sealed_elsewhere:
            return "the sealed state is for another build of the enclave";
        case Status::no_such_endpoint:
            return "the policy has no such endpoint for this tunnel";
        case Status::bad_policy:
            return "the policy has a tunnel that the enclave cannot run";
        case Status::bad_credential:
            return "a credential is unusable: a weak or unknown key, or one that is not its certificate's";
        case Status::no_policy:
            return "the enclave has not been provisioned";
        case Status::not_paired:
            return "EnclaveIKE is not paired with an EnclaveESP";
        case Status::no_such_tunnel:
            return "the policy has no tunnel of this name";
        case Status::bad_wrapped_key:
            return "the wrapped key is not this IKE SA's";
        case Status::enclave_failed:
            return "the enclave is lost";
        case Status::no_such_stage:
            return "the policy has no such stage or chain";
        case Status::no_such_kind:
            return "the image has no function of this kind";
        case Status::wrong_title:
            return "that is for another function: its kind or its name is not this one's";
        case Status::wrong_capacity:
            return "CAPACITY is not what the policy or the running enclave has";
        case Status::old_rules:
            return "the enclave has seen a newer version of the rules";
        case Status::bad_rules:
            return "the rule set is damaged, or has a rule that this enclave cannot run";
        case Status::no_such_output:
            return "the rules name an output that the element does not have";
        case Status::no_secret:
            return "the tenant has not given the enclave its key";
        case Status::tenants_only:
            return "that is the tenant's secret; `enclavegw alerts` reads it with the tenant's key";
        case Status::move_overtaken:
            return "the enclave has gone on working since its state was read";
        case Status::retired:
            return "the enclave has handed its state over";
        case Status::no_such_application:
            return "the gateway's policy has no application with this program and token; it is withdrawn, or not "
                   "yet provisioned";
        case Status::revoked:
            return "this client has been revoked";
        case Status::no_free_address:
            return "every address of the application's subnet is leased";
        case Status::old_configuration:
            return "a newer configuration has been published";
        case Status::no_such_session:
            return "the gateway knows no such session";
        case Status::admitted_before:
            return "the enclave has been admitted already";
        case Status::withdrawn:
            return "an enclave's certificate is withdrawn: it is from an earlier epoch, or from a trial with "
                   "--accept-simulated";
        case Status::old_epoch:
            return "the enclave has a policy of a later epoch, and an epoch only rises";
        case Status::bad_revocation_list:
            return "a CRL is not signed by any of its tunnel's CAs";
        case Status::wrong_arguments:
            return "the policy names other arguments than the program has; start it again, with none";
        case Status::not_the_tenants_query:
            return "the question is not made with the function's key: compare --key, --kind, --name, the epoch and "
                   "--accept-simulated with those that its rules came with";
        case Status::too_many_clients:
            return "the gateway has as many clients as its operator allows";
        default:
            return "the enclave refused the call, with status " + std::to_string(static_cast<uint32_t>(status));
    }
}

}  // namespace

const char* code_of(const std::exception& error) {
    if (dynamic_cast<const NotReady*>(&error) != nullptr) return "not_ready";
    const auto* refusal = dynamic_cast<const Refusal*>(&error);
    switch (refusal != nullptr ? refusal->status : Status::ok) {
        case Status::enclave_failed:
            return "not_ready";
        case Status::has_policy:
            return "has_policy";
        case Status::old_policy:
        case Status::old_rules:
        case Status::same_serial:
            return "old_version";
        case Status::old_configuration:
            return "old_configuration";
        case Status::stale_proof:
        case Status::bad_record:
            return "interrupted";
        default:
            return nullptr;
    }
}

Refusal::Refusal(Status status, size_t failed_index)
    : std::runtime_error(explain(status)), status(status), failed_index(failed_index) {}

}  // namespace egw::host
