#include "ike/update.hh"

#include <algorithm>

#include "ike/chains.hh"
#include "ike/clients.hh"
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
    const IkeSuite& suite = sa.envelope.suite();
    const bool holds = (rules.peer == old.rules.peer || rules.peer == Address()) &&
                       canonical(rules.local_id) == canonical(old.rules.local_id) &&
                       canonical(rules.remote_id) == canonical(old.rules.remote_id) &&
                       crypto::equal_secrets(tunnel->credential.shared_key, old.credential.shared_key) &&
                       (tunnel->authorities == nullptr) == (old.authorities == nullptr) &&
                       (tunnel->authorities == nullptr || !sa.session ||
                        tunnel->authorities->has(decode<Digest>(sa.session->anchor))) &&
                       (suite.cipher == nullptr || sa.phase == IkeSa::Phase::replaced ||
                        has_suite(tunnel->ike, suite.transforms(), Protocol::ike));
    return holds ? tunnel : nullptr;
}

bool still_trusted(const Policy& policy, const channel::Mandate& mandate, const Holder& holder) {
    const EndpointRules* now = policy.find_endpoint(holder.endpoint.name);
    return now != nullptr && now->address == holder.endpoint.address && now->tag == holder.endpoint.tag &&
           mandate.names(Role::endpoint, holder.measurement);
}

bool allowed(const State& state, const Tunnel& tunnel, const Child& child) {
    const auto may_hold = [&](const Holder& holder) {
        return state.policy->reaches(tunnel, holder.endpoint.name) &&
               still_trusted(*state.policy, state.tenancy.mandate(), holder);
    };
    return child.tunnel == tunnel.serial && child.action == tunnel.action() &&
           child.byte_limit <= tunnel.rules.byte_limit && all_covered(child.local, tunnel.rules.local) &&
           all_covered(child.remote, tunnel.rules.remote) &&
           has_suite(without_groups(tunnel.esp), child.suite, Protocol::esp) &&
           std::all_of(child.holders.begin(), child.holders.end(), may_hold);
}

bool allowed(const Policy& policy, const std::string& endpoint, const Hop& hop) {
    const Tunnel* tunnel = policy.find(text_bytes(hop.tunnel));
    return tunnel != nullptr && policy.reaches(*tunnel, endpoint) && hop.leg == chains::endpoints_leg(*tunnel) &&
           all_within(hop.endpoint, tunnel->rules.local) && all_within(hop.remote, tunnel->rules.remote);
}

// With a link, just those that its endpoint has.
Roll roll_of(const State& state, const Link* only) {
    Roll roll{state.policy_digest, {}, state.tenancy.mandate().manifest.serial};
    const auto is_it = [&](const Holder& holder) { return holder.endpoint.name == only->rules.name; };
    for (const auto& [endpoint, link] : state.links) {
        for (const Hop& hop : link.hops) {
            if ((only == nullptr || only == &link) && allowed(*state.policy, endpoint, hop))
                roll.children.push_back(hop.spi);
        }
    }
    for (const auto& [tunnel, courses] : state.courses) {
        for (const Course& course : courses) {
            if (only == nullptr && chains::allowed(state, tunnel, course))
                roll.children.insert(roll.children.end(), course.spis.begin(), course.spis.end());
        }
    }
    for (const auto& [id, session] : state.clients) {
        if (only == nullptr && clients::keeps_sas(*state.policy, session)) roll.children.push_back(session.spi);
    }
    for (const auto& [spi, sa] : state.sas) {
        if (!sa.session || !sa.session->allowed()) continue;
        for (const Child& child : sa.session->children) {
            if ((only == nullptr || std::any_of(child.holders.begin(), child.holders.end(), is_it)) &&
                allowed(state, sa.session->tunnel(), child)) {
                roll.children.push_back(child.inbound_spi);
            }
        }
    }
    return roll;
}

}  // namespace

CheckedPolicy check_policy(const State& state, const channel::Mandate& mandate, Bytes provisions) {
    const Manifest& manifest = mandate.manifest;
    const Digest digest = crypto::sha256(
        encode<SecretBytes>(crypto::sha256(provisions), manifest.ike_measurements, manifest.esp_measurements,
                            mandate.function_measurements, mandate.program_measurements));
    require(state.policy == nullptr || manifest.serial > state.tenancy.mandate().manifest.serial ||
                digest == state.policy_digest,
            Status::same_serial);
    auto policy = std::make_unique<Policy>(mandate, decode<Provisions>(provisions));
    require(!state.policy || !state.policy->applications().ahead_of(policy->applications()),
            Status::old_configuration);
    return {std::move(policy), digest};
}

void update_policy(State& state, const channel::Mandate& mandate, Bytes provisions) {
    auto [policy, digest] = check_policy(state, mandate, provisions);
    std::vector<std::pair<IkeSa*, const Tunnel*>> moves;
    for (auto& [spi, sa] : state.sas) {
        const Tunnel* old = sa.session && sa.session->allowed() ? &sa.session->tunnel()
                            : sa.handshake                      ? sa.handshake->tunnel
                                                                : nullptr;
        if (old != nullptr) moves.emplace_back(&sa, successor(*policy, *old, sa));
    }
    state.esp.abandon();  // the next pairing begins with a Roll

    // From here on nothing can fail. One IKE SA that is disallowed takes its whole session with it.
    for (const auto& [sa, tunnel] : moves) {
        if (sa->handshake) sa->handshake->tunnel = tunnel;
        if (sa->session && sa->session->allowed()) sa->session->move_to(tunnel);
    }
    for (auto link = state.links.begin(); link != state.links.end();) {
        link->second.roll_called = false;
        const bool stays =
            still_trusted(*policy, mandate, {link->second.rules, link->second.channel.measurement()});
        link = stays ? std::next(link) : state.links.erase(link);
    }
    state.stage_links.clear();
    for (auto laid = state.courses.begin(); laid != state.courses.end();)
        laid = policy->find(text_bytes(laid->first)) != nullptr ? std::next(laid) : state.courses.erase(laid);
    state.policy = std::move(policy);
    state.policy_digest = digest;
}

Roll call_roll(const State& state) {
    return roll_of(state, nullptr);
}

Roll call_roll(const State& state, const Link& link) {
    Roll roll = roll_of(state, &link);
    roll.children.resize(std::min(roll.children.size(), limits::roll));
    return roll;
}

}  // namespace egw::ike
