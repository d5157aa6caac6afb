// Ends an exchange. If it is the peer's request that fails, the notify is our answer.
#pragma once

#include "wire/ike_ecalls.hh"

namespace egw::ike {

[[noreturn]] inline void reject(Fault fault, NotifyType notify, Bytes detail = {}) {
    throw Failure{fault, notify, copy_of(detail)};
}

[[noreturn]] inline void reject_peer(Fault fault, Bytes detail = {}) {
    reject(fault, NotifyType::authentication_failed, detail);
}

inline void reject_if_error(const Payloads& response) {
    if (const Notify* error = response.error()) reject(Fault::refused_by_peer, error->type, error->data);
}

// Runs one step of an exchange, and returns how it failed, if it did.
template <typename Step>
std::optional<Failure> attempt(Step step) {
    try {
        step();
        return std::nullopt;
    } catch (const Failure& failure) {
        return failure;
    } catch (const Malformed&) {
        return Failure{};
    }
}

// RFC 7296 2.5 and 1.3: only these two errors carry data.
inline Bytes notify_data(const Failure& failure) {
    const bool carries = failure.fault == Fault::critical_payload || failure.fault == Fault::other_group;
    return carries ? Bytes(failure.detail) : Bytes();
}

// RFC 7296 2.25: and this one names an SA.
inline void add_error(PayloadWriter& writer, const Failure& failure) {
    const bool names = failure.notify == NotifyType::child_sa_not_found;
    writer.notify(failure.notify, notify_data(failure), names ? Protocol::esp : Protocol::none,
                  names ? Bytes(failure.detail) : Bytes());
}

}  // namespace egw::ike
