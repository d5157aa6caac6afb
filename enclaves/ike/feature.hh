// The hooks by which an optional feature takes part in EnclaveIKE. The core knows features by these alone, and
// calls each hook on every feature in turn. A feature keeps what it needs in its own members, or in the
// `attachments` of a Policy, Tunnel, Session or Child.
#pragma once

#include "common/evidence.hh"
#include "wire/ike_ecalls.hh"

namespace egw::ike {

struct Child;
class Policy;
class Session;
struct State;
struct Tunnel;

class Feature {
public:
    virtual ~Feature() = default;

    // Reads the feature's section of a policy that is not yet in force, and changes only that policy. It throws to
    // refuse the policy.
    virtual void read_policy(Reader& sections, uint16_t format, Policy& policy) const = 0;

    // The policy is about to replace the one in force. This must not allocate memory, since it cannot fail.
    virtual void on_new_policy(const Policy& /*policy*/, const channel::VerifiedManifest& /*manifest*/) noexcept {}

    // Adds the feature's own SAs in EnclaveESP that the policy in force allows. All others end (trust rule 10).
    virtual void list_allowed_sas(std::vector<uint32_t>& spis) const = 0;

    // Whether the policy in force allows the feature's part in a Child SA.
    virtual bool allows(const Tunnel& /*tunnel*/, const Child& /*child*/) const { return true; }

    // How many of the policy's own deadlines had passed when it was signed.
    virtual uint64_t deadlines_passed() const { return 0; }

    // Adds the feature's part of the status for the tenant.
    virtual void describe(const EspStatus& /*esp*/, Writer<>& /*description*/) const {}

    // Payloads in our request for a Child SA, and in the peer's.
    virtual void build_child_request(const Tunnel& /*tunnel*/, const Path& /*path*/, PayloadWriter& /*writer*/) {}
    virtual void process_child_request(Session& /*session*/, const Path& /*path*/, const Payloads& /*payloads*/) {}

    // A Child SA has its keys, and is about to be delivered to EnclaveESP.
    virtual void on_new_child(const Session& /*session*/, Child& /*child*/, SaDelivery& /*delivery*/,
                              std::vector<ForwardedSa>& /*shares*/) {}
};

using Features = std::vector<std::unique_ptr<Feature>>;

// The image defines this. The order is that of the policy's sections.
Features make_features(State& state);

// For a feature's own ECall. It takes the enclave's lock, copies the message in and the reply out, and refuses the
// call unless there is a policy and EnclaveESP is paired.
uint32_t paired_call(const void* message, uint32_t size, void* reply_out, Buffer (*serve)(State&, Bytes));

}  // namespace egw::ike
