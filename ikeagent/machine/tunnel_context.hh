// What the parts of one tunnel share.
#pragma once

#include "machine/event_log.hh"
#include "machine/expiring_sas.hh"

namespace egw::agent {

struct TunnelContext {
    // An SA is rekeyed in the last tenth of its lifetime. One whose rekey fails gets a tenth more, and at
    // least the time that a request may take.
    Time rekey_time(Duration lifetime) const { return context.random_time(lifetime * 9 / 10, lifetime); }
    Time expiry_time(Duration lifetime) const {
        return context.now + lifetime + std::max(lifetime / 10, settings.timeout);
    }

    // Until when we leave it to the peer to delete what it has replaced.
    Time peer_delete_deadline() const { return context.now + 2 * settings.timeout; }
    Time after_collision() const {
        return context.random_time(timing::after_collision / 10, timing::after_collision);
    }

    Time retry_time(const ike::Failure& failure) const {  // of a rekey
        const bool passing = failure.notify == ike::NotifyType::temporary_failure ||
                             failure.notify == ike::NotifyType::state_not_found;
        return passing ? after_collision() : context.now + timing::after_refusal;
    }

    Context& context;
    ExpiringSas& expiring_sas;
    const TunnelSettings& settings;
    EventLog& event_log;
    Tunnel* tunnel;
    SaCommandType sending;  // for the Child SAs in use: `stand_by` while another tunnel has the traffic

    // After a peer has rejected us, every other try does not say whom we expect. A peer that spells its identity
    // otherwise then answers, and we either accept that spelling or can report it.
    bool omits_responder_id = false;
};

}  // namespace egw::agent
