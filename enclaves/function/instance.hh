// All that a function's enclave holds, and whose it is.
#pragma once

#include "common/provisioning.hh"
#include "function/hops.hh"

namespace egw::function {

// For life, it stands alone or is a stage (trust rule 4). It is `decrypt` until it has a secret.
enum class Mode : uint8_t { open, alone, stage };

// What an upgrade moves, besides the tables and the alerts.
struct InstanceState {
    std::optional<PublicKey>
        tenant;  // this and the title are pinned by the first rules, or by the attested channel
    std::string title;
    Mode mode = Mode::open;
    uint32_t instance = 0;
    EnclaveId random_id = 0;
    SecretBytes secret;
    uint64_t least_version = 0;  // of the rules; with older ones it drops all
    Digest wanted_rules{};       // as the policy of a gateway's stage names them; with others it drops all too
    Digest rules{};              // of the body
    Signed manifest;             // these three are of the rules in force
    uint64_t version = 0;
    SecretBytes body;
    std::array<uint64_t, reason_count> counts{};  // of packets, by the true reason

    auto fields() {
        return std::tie(tenant, title, mode, instance, random_id, secret, least_version, wanted_rules, rules,
                        manifest, version, body, counts);
    }
};

class Instance {
public:
    explicit Instance(const Setup& setup);

    // These throw, and then nothing has changed.
    void load(const RuleSet& given, std::optional<uint16_t> dry_run);
    void provision(const channel::VerifiedManifest& manifest, const Provisions& given);
    void join_chain(const channel::VerifiedManifest& policy, const StageSaUpdate& sa_update);
    void check_owner(const PublicKey& tenant, const std::string& title) const;

    void resume() { load_body(*function, state.body); }  // with a InstanceState that has been moved here
    bool ready() const;
    channel::VerifiedManifest manifest() const;  // of its rules

    const Kind& kind;
    FunctionContext context;
    InstanceState state;
    std::unique_ptr<Function> function;
    Hops hops;
    uint64_t changes = 0;  // counts the calls that could have changed any of these

private:
    static void load_body(Function& into, Bytes body);
    void enforce(const channel::VerifiedManifest& manifest, SecretBytes body, std::optional<uint16_t> dry_run);
};

}  // namespace egw::function
