#include "function/instance.hh"

namespace egw::function {
namespace {

const Kind& kind_of(const Setup& setup) {
    const Kind* kind = find_kind(setup.kind);
    if (kind == nullptr) throw Refused{Status::no_such_kind};
    require(setup.capacity != 0 && setup.capacity <= limits::entries && setup.outputs <= limits::function_ports,
            Status::bad_argument);
    return *kind;
}

std::optional<SecretBytes> decrypt(Bytes secret, const Digest& digest, Bytes body) {
    require(!secret.empty(), Status::no_secret);
    const SecretBytes key = crypto::hmac("SHA256", secret, join(text_bytes(std::string_view("rules")), digest));
    return crypto::aead_decrypt("AES-256-GCM", key, std::array<uint8_t, 12>{}, {}, body);
}

}  // namespace

Instance::Instance(const Setup& setup) : kind(kind_of(setup)) {
    context.setup = setup;
    state.random_id = decode<uint64_t>(crypto::random(sizeof state.random_id));
    function = kind.make(context);
}

void Instance::check_owner(const PublicKey& tenant, const std::string& title) const {
    require(title.rfind(context.setup.kind + " ", 0) == 0, Status::wrong_title);
    if (!state.tenant) return;
    require(tenant == *state.tenant, Status::wrong_tenant);
    require(title == state.title, Status::wrong_title);
}

bool Instance::ready() const {
    if (state.body.empty()) return !kind.needs_rules && state.mode != Mode::stage;
    return state.version >= state.least_version &&
           (state.wanted_rules == Digest() || state.wanted_rules == state.rules);
}

channel::VerifiedManifest Instance::manifest() const {
    if (!state.tenant || state.body.empty()) throw Refused{Status::no_policy};
    require(ready(), Status::old_rules);
    return channel::VerifiedManifest::read(*state.tenant, state.manifest);
}

void Instance::load(const RuleSet& given, std::optional<uint16_t> dry_run) {
    const auto manifest = channel::VerifiedManifest::read(given.tenant, given.manifest);
    check_owner(manifest.tenant, manifest.gateway);
    std::optional<SecretBytes> body =
        given.encrypted ? decrypt(state.secret, manifest.rules, given.body) : join<SecretBytes>(given.body);
    // A stage's rules come before their policy, which may bring another secret.
    const bool early = state.mode == Mode::stage && manifest.serial > state.least_version;
    if (!body) throw Refused{early ? Status::no_secret : Status::bad_rules};
    enforce(manifest, std::move(*body), dry_run);
}

void Instance::load_body(Function& into, Bytes body) try {
    Reader reader(body);
    reader.take(sizeof(Digest));  // the salt
    into.load(reader.rest());
} catch (const Malformed&) {
    throw Refused{Status::bad_rules};
}

// Trust rule 10: versions only rise, and one version is one set of rules.
void Instance::enforce(const channel::VerifiedManifest& manifest, SecretBytes body,
                       std::optional<uint16_t> dry_run) {
    require(!body.empty() && crypto::sha256(body) == manifest.rules, Status::bad_rules);
    require(manifest.serial >= std::max(state.least_version, state.version), Status::old_rules);
    const bool same_rules = body == state.body;
    require(state.body.empty() || manifest.serial > state.version || same_rules, Status::same_serial);
    if (dry_run) {
        FunctionContext scratch;
        scratch.setup = {context.setup.kind, 1, std::min<uint16_t>(*dry_run, limits::function_ports)};
        return load_body(*kind.make(scratch), body);
    }

    Signed kept = manifest.signed_manifest;
    std::string title = manifest.gateway;
    if (!same_rules) load_body(*function, body);
    state.tenant = manifest.tenant;
    state.title = std::move(title);
    state.manifest = std::move(kept);
    state.version = manifest.serial;
    state.rules = manifest.rules;
    state.body = std::move(body);
}

void Instance::provision(const channel::VerifiedManifest& manifest, const Provisions& given) {
    require(state.mode != Mode::stage, Status::wrong_role);
    check_owner(manifest.tenant, manifest.gateway);
    expect(given.secret.size() == sizeof(Digest));
    auto secret = join<SecretBytes>(given.secret);
    enforce(manifest, join<SecretBytes>(given.body), std::nullopt);
    state.secret = std::move(secret);
    state.mode = Mode::alone;
    context.clock.raise_floor(manifest.issued);
}

// Whatever the host's own packets have taught it goes, before the first of the tenant's comes.
void Instance::join_chain(const channel::VerifiedManifest& policy, const StageSaUpdate& sa_update) {
    const FunctionRules& rules = sa_update.function;
    require(state.mode != Mode::alone && kind.chains, Status::wrong_role);
    check_owner(policy.tenant, rules.title);
    require(state.mode == Mode::open || sa_update.instance == state.instance, Status::wrong_title);
    require(rules.capacity == context.setup.capacity, Status::wrong_capacity);
    require(policy.serial >= state.least_version, Status::old_policy);
    expect(rules.secret.size() == sizeof(Digest));
    auto secret = join<SecretBytes>(rules.secret);
    std::string title = rules.title;

    if (state.mode == Mode::open) {
        for (Migratable* table : context.tables) table->flush();
        context.alerts = {};
        state.counts = {};
    }
    state.tenant = policy.tenant;
    state.title = std::move(title);
    state.mode = Mode::stage;
    state.instance = sa_update.instance;
    state.secret = std::move(secret);
    state.least_version = policy.serial;
    state.wanted_rules = rules.rules;
    context.clock.raise_floor(policy.issued);
    hops.add(sa_update);
}

}  // namespace egw::function
