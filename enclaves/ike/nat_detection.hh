// NAT detection (RFC 7296 2.23), in IKE_SA_INIT and in MOBIKE's exchanges.
#pragma once

#include "wire/ike_ecalls.hh"

namespace egw::ike {

void add_nat_detection(PayloadWriter& writer, const Header& header, const Call& call);

// Puts what it finds in the reply. False if the peer has sent no hashes.
bool detect_nat(const Call& call, const Header& header, const Payloads& payloads, Reply& reply);

}  // namespace egw::ike
