// Outbound processing (RFC 4303 3.3), in the order in which Worker calls it.
#pragma once

#include "esp/sa_database.hh"
#include "esp/transit.hh"

namespace egw::esp::outbound {

// Finds the SA for the host's plaintext. A relayed packet has one already.
Verdict select(Transit& transit, const SaDatabase& database);

// Checks the packet against the path's MTU, and decides the outer header.
Verdict plan(Transit& transit);

// Takes the SA's next sequence number, within its limits.
Verdict number(Transit& transit, SaGuard& guard);

// Puts headers and trailer around the packet, and readies the job for CipherEngine::seal.
void wrap(Transit& transit);

// Finishes what depends on the ciphertext.
Verdict complete(Transit& transit);

}  // namespace egw::esp::outbound
