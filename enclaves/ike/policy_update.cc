#include "ike/policy_update.hh"

#include <algorithm>

#include "ike/identity.hh"
#include "wire/ike/limits.hh"
#include "wire/ike/selectors.hh"

namespace egw::ike {
namespace {

// The new policy's tunnel of that name, if the SA's authentication would hold for it too. A renewed certificate
// of ours changes nothing about the peer.
const Tunnel* successor(const Policy& policy, const Tunnel& old, const IkeSa& sa) {
    const Tunnel* tunnel = policy.find(text_bytes(old.rules.name));
    if (tunnel == nullptr) return nullptr;
    const TunnelRules& rules = tunnel->rules;
    const IkeSuite& suite = sa.encrypted_payload.suite();
    const bool holds = (rules.peer == old.rules.peer || rules.peer == Address()) &&
                       canonical(rules.local_id) == canonical(old.rules.local_id) &&
                       canonical(rules.remote_id) == canonical(old.rules.remote_id) &&
                       crypto::equal_secrets(tunnel->credential.shared_key, old.credential.shared_key) &&
                       crypto::equal_secrets(tunnel->ppk, old.ppk) &&
                       (tunnel->sha1_signatures || !old.sha1_signatures) &&
                       (tunnel->authorities == nullptr) == (old.authorities == nullptr) &&
                       (tunnel->authorities == nullptr || !sa.session ||
                        tunnel->authorities->still_trusts(*sa.session->chain, policy.bound_time(0))) &&
                       (suite.cipher == nullptr || sa.phase == IkeSa::Phase::replaced ||
                        has_suite(tunnel->ike, suite.transforms(), Protocol::ike));
    return holds ? tunnel : nullptr;
}

bool renews_certificate(const Tunnel* old, const Tunnel* next) {
    return old != nullptr && next != nullptr && old->credential.certificates != next->credential.certificates;
}

bool allowed(const State& state, const Tunnel& tunnel, const Child& child) {
    const auto allows = [&](const std::unique_ptr<Feature>& feature) { return feature->allows(tunnel, child); };
    return child.tunnel == tunnel.id && child.interface_id == tunnel.interface_id &&
           child.action == tunnel.action && child.byte_limit <= tunnel.rules.byte_limit &&
           all_covered(child.local, tunnel.rules.local) && all_covered(child.remote, tunnel.rules.remote) &&
           has_suite(without_groups(tunnel.esp), child.suite, Protocol::esp) &&
           std::all_of(state.features.begin(), state.features.end(), allows);
}

}  // namespace

CheckedPolicy check_policy(const State& state, const channel::VerifiedManifest& manifest, Bytes provisions) {
    const Digest digest = crypto::sha256(
        encode<SecretBytes>(crypto::sha256(provisions), manifest.ike_measurements, manifest.esp_measurements,
                            manifest.function_measurements, manifest.program_measurements, manifest.scope));
    require(state.policy == nullptr || manifest.serial > state.provisioning.manifest().serial ||
                digest == state.policy_digest,
            Status::same_serial);
    auto policy = std::make_unique<Policy>(manifest, decode<Provisions>(provisions), state.features);
    return {std::move(policy), digest};
}

void update_policy(State& state, const channel::VerifiedManifest& manifest, Bytes provisions) {
    auto [policy, digest] = check_policy(state, manifest, provisions);
    std::vector<std::pair<IkeSa*, const Tunnel*>> moves;
    for (auto& [spi, sa] : state.sas) {
        if (const Tunnel* old = sa.tunnel()) moves.emplace_back(&sa, successor(*policy, *old, sa));
    }
    state.esp.abandon();  // the next pairing begins with a SaKeepList

    // From here on nothing can fail. One IKE SA that is disallowed takes its whole session with it.
    for (const auto& [sa, tunnel] : moves) {
        if (sa->handshake) {
            sa->handshake->own_certificate_changed |=
                sa->phase == IkeSa::Phase::authenticating && renews_certificate(sa->handshake->tunnel, tunnel);
            sa->handshake->tunnel = tunnel;
        }
        if (sa->session && sa->session->allowed()) {
            sa->session->own_certificate_changed |= renews_certificate(&sa->session->tunnel(), tunnel);
            sa->session->move_to(tunnel);
        }
    }
    for (const auto& feature : state.features) feature->on_new_policy(*policy, manifest);
    state.policy = std::move(policy);
    state.policy_digest = digest;
}

std::vector<const Child*> allowed_children(const State& state) {
    std::vector<const Child*> children;
    for (const auto& [spi, sa] : state.sas) {
        if (!sa.session || !sa.session->allowed()) continue;
        for (const Child& child : sa.session->children) {
            if (allowed(state, sa.session->tunnel(), child)) children.push_back(&child);
        }
    }
    return children;
}

// The same policy allows less once one of its deadlines has passed.
SaKeepList empty_keep_list(const State& state) {
    uint64_t passed = 0;
    for (const auto& feature : state.features) passed += feature->deadlines_passed();
    return {crypto::sha256(encode(state.policy_digest, passed)),
            {},
            state.provisioning.manifest().serial,
            state.policy->bound_time(0)};
}

SaKeepList make_keep_list(const State& state) {
    SaKeepList list = empty_keep_list(state);
    for (const auto& feature : state.features) feature->list_allowed_sas(list.children);
    for (const Child* child : allowed_children(state)) list.children.push_back(child->inbound_spi);
    return list;
}

}  // namespace egw::ike
