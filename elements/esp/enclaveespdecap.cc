#include "esp/enclaveespdecap.hh"

namespace egw {

int EnclaveESPDecap::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh).read_mp("ENCLAVE", ElementCastArg("EnclaveESP"), esp_).complete();
}

bool EnclaveESPDecap::handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& /*errors*/) {
    if (outcome.verdict != Verdict::not_esp || esp_->pmtu_age().count() == 0) return false;
    const std::optional<host::PathMtuNotice> lease_reply = host::read_too_big(bytes_of(packet));
    return lease_reply && esp_->live().path_mtus.lower(lease_reply->sa, lease_reply->mtu, esp_->pmtu_age());
}

}  // namespace egw
