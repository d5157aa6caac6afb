#include "esp/obedience.hh"

namespace egw::esp {

Buffer Obedience::listen_at_gateway(channel::Listener& ike, Bytes message) {
    require(step_of(message) != Step::hello || from_this_machine(message), Status::no_policy);
    return listen(ike, message, false);
}

Buffer Obedience::listen_as_endpoint(Bytes message) {
    require(tenancy_.provisioned(), Status::no_policy);
    return listen(distant_ike_, message, true);
}

Buffer Obedience::listen(channel::Listener& ike, Bytes message, bool endpoint) {
    if (step_of(message) == Step::hello) return ike.answer(message);
    if (step_of(message) == Step::proof) {
        ike.check_proof(message);
        tenancy_.gateways_serial = 0;
    } else if (const std::optional<SecretBytes> content = ike.open(message)) {
        try {
            Reader reader(*content);
            const auto orders = reader.get<Orders>();
            obey(orders, reader.done() ? Particulars() : decode<Particulars>(reader.rest()));
        } catch (...) {  // no later record may pass a Roll that failed
            if (ike.last_opened() == 1 || endpoint) ike.records() = {};
            throw;
        }
        if (!endpoint) return {};
    }
    return ike.records().seal(Step::reply, encode(ike.last_opened()));
}

void Obedience::obey(const Orders& orders, Particulars particulars) {
    SaDatabase::Update update;
    const std::optional<Roll>& roll = orders.roll;
    if (roll && (!roll->policy || roll->policy != policy_)) {
        update.removals = sas_not_among(roll->children, database_);
        if (particulars.policy) update.policy = std::make_unique<PolicyDatabase>(std::move(*particulars.policy));
    }
    if (orders.delivery) {
        const std::vector<SaDatabase::Owner>& pair = update.additions = make_sas(*orders.delivery, cipher_);
        pair.front()->tunnel = pair.back()->tunnel = particulars.tunnel;
        if (particulars.stage) pair.back()->stage = std::make_unique<Split>(*particulars.stage);
        if (particulars.fellowship)
            pair.front()->fellowship = pair.back()->fellowship =
                std::make_shared<Fellowship>(*particulars.fellowship);
    }
    if (!update.removals.empty() || !update.additions.empty() || update.policy) apply_(std::move(update));
    if (!roll || !roll->policy) return;
    policy_ = roll->policy;
    tenancy_.gateways_serial = roll->serial;
}

// Trust rule 10. Unless its gateway has already shown this policy, the host may be keeping an old gateway going.
void Obedience::become_endpoint(const channel::Mandate& mandate, Bytes provisions) {
    require(mandate.manifest.format != first_policy_format, Status::bad_version);
    expect(provisions.empty());
    if (tenancy_.gateways_serial < mandate.manifest.serial ||
        !mandate.names(Role::ike, distant_ike_.certificate().measurement)) {
        distant_ike_.records() = {};
        tenancy_.gateways_serial = 0;
        obey({{}, Roll{}}, {});
    }
    distant_ike_.pin(mandate);
}

}  // namespace egw::esp
