#include "features/clients/policy.hh"

#include <algorithm>

#include "common/crypto.hh"
#include "wire/ike/selectors.hh"

namespace egw::ike::clients {

// An address names its application only if no two subnets overlap.
Applications::Applications(ClientSection given) : revoked_(given.revoked.begin(), given.revoked.end()) {
    expect(given.applications.size() <= limits::applications);
    for (ApplicationRules& rules : given.applications) {
        const Selector& subnet = rules.subnet;
        expect(well_formed({subnet}) && subnet.prefix.version == 4 && subnet.prefix_length <= 30);
        expect(subnet.protocol == 0 && well_formed(rules.reaches) && any_compatible({subnet}, rules.reaches));
        for (const Application& other : all_) expect(!overlap({subnet}, {other.rules.subnet}));
        all_.push_back({std::move(rules)});
    }
    for (Application& application : all_) {
        const ApplicationRules& rules = application.rules;
        application.client_subnets.application = rules.subnet;
        for (const Application& other : all_) {
            if (overlap({other.rules.subnet}, rules.reaches))
                application.client_subnets.clients.push_back(other.rules.subnet);
        }
        application.policy_digest =
            crypto::sha256(encode(application.client_subnets, rules.reaches, rules.integrity_only));
        for (const TokenHolder& member : rules.members)
            expect(by_tag_.emplace(member.tag, AdmissionResult{Status::ok, &application, &member}).second);
    }
}

bool Applications::ahead_of(const Applications& next) const {
    for (const Application& one : all_) {
        for (const Application& other : next.all_) {
            const std::vector<ConfigurationDeadline>&now = one.rules.deadlines, &then = other.rules.deadlines;
            if (one.rules.name == other.rules.name && !now.empty() && !then.empty() &&
                then.back().version < now.back().version)
                return true;
        }
    }
    return false;
}

uint64_t Applications::deadlines_until(uint64_t time) const {
    uint64_t count = 0;
    for (const Application& one : all_) {
        for (const ConfigurationDeadline& deadline : one.rules.deadlines) count += deadline.time <= time ? 1 : 0;
    }
    return count;
}

AdmissionResult Applications::admit(const EnclaveCertificate& certificate) const {
    if (revoked_.count(id_of(certificate)) != 0) return {Status::revoked};
    const auto found = by_tag_.find(certificate.endpoint);
    if (found == by_tag_.end()) return {};
    const std::vector<Digest>& named = found->second.application->rules.measurements;
    return std::count(named.begin(), named.end(), certificate.measurement) != 0 ? found->second : AdmissionResult();
}

}  // namespace egw::ike::clients
