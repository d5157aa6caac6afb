// Takes EnclaveIKE's Orders over the attested channel, at a gateway or at an endpoint, and carries them out.
#pragma once

#include "common/tenancy.hh"
#include "esp/delivered_sa.hh"

namespace egw::esp {

class Obedience {
public:
    // Makes the change once no packet is on its way through the database, or throws.
    using Apply = void (*)(SaDatabase::Update update);

    Obedience(channel::Tenancy& tenancy, const SaDatabase& database, const CipherEngine& cipher, Apply apply)
        : tenancy_(tenancy), database_(database), cipher_(cipher), apply_(apply) {}

    Buffer listen_at_gateway(channel::Listener& ike, Bytes message);
    Buffer listen_as_endpoint(Bytes message);
    void become_endpoint(const channel::Mandate& mandate, Bytes provisions);

private:
    Buffer listen(channel::Listener& ike, Bytes message, bool endpoint);
    void obey(const Orders& orders, Particulars particulars);

    channel::Tenancy& tenancy_;
    const SaDatabase& database_;
    const CipherEngine& cipher_;
    Apply apply_;
    channel::Listener distant_ike_{Role::endpoint, Role::ike, &tenancy_.passport()};
    std::optional<Digest> policy_;  // that the SAs are under
};

}  // namespace egw::esp
