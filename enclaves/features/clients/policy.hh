// The clients' section of the policy, checked and ready for use: which application admits a certificate.
#pragma once

#include <map>
#include <set>

#include "features/clients/messages.hh"

namespace egw::ike::clients {

struct Application {
    ApplicationRules rules;
    ClientSubnets client_subnets{};
    Digest policy_digest{};  // of all that bears on a client's SAs
};

struct AdmissionResult {
    Status verdict = Status::no_such_application;
    const Application* application = nullptr;  // these two if it is ok
    const TokenHolder* member = nullptr;
};

inline ClientId id_of(const EnclaveCertificate& certificate) {
    return Bytes(certificate.key).u64(0);
}

class Applications {
public:
    Applications() = default;
    explicit Applications(ClientSection given);

    AdmissionResult admit(const EnclaveCertificate& certificate) const;

    // Whether any has a newer configuration than it has in `next`.
    bool ahead_of(const Applications& next) const;

    uint64_t deadlines_until(uint64_t time) const;  // how many there are

private:
    std::vector<Application> all_;
    std::map<std::string_view, AdmissionResult> by_tag_;
    std::set<ClientId> revoked_;
};

}  // namespace egw::ike::clients
