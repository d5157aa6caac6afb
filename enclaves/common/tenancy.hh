// An enclave's dealings with its tenant: evidence, provisioning, and state that outlasts a restart (trust rules 9
// to 11). wire/tenancy.hh gives the messages.
#pragma once

#include "common/channel.hh"

namespace egw::channel {

class Tenancy {
public:
    // Puts what follows the Grant into force, or throws and changes nothing.
    using Apply = void (*)(const Mandate& mandate, Bytes provisions);

    // `check` throws where `apply` would, and changes nothing.
    Tenancy(Role own, Apply apply, Apply check = nullptr)
        : own_(own), apply_(apply), check_(check), listener_(own, Role::tenant) {}

    Buffer take(Bytes message);

    bool claimed() const { return listener_.has_tenant(); }
    bool provisioned() const { return mandate_ != nullptr; }
    const Mandate& mandate() const { return *mandate_; }  // that is in force
    const Passport& passport() const { return passport_; }

    uint64_t gateways_serial = 0;  // of an endpoint: that of the last Roll on its channel

private:
    Buffer attest(Bytes nonce, const std::optional<Report>& addressee) const;
    Buffer welcome(Bytes proof);
    Buffer take_record(Bytes record);
    bool enforce(const Mandate& mandate, Bytes content);
    Buffer dry_run(Bytes record);
    Buffer seal(const Mandate& mandate, Bytes record);
    void restore(Bytes message);

    Role own_;
    Apply apply_;
    Apply check_;
    Listener listener_;
    std::unique_ptr<Mandate> mandate_;
    Passport passport_;
};

}  // namespace egw::channel
