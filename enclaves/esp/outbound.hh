// Outbound processing (RFC 4303 3.3), in the order in which Worker calls it.
#pragma once

#include "esp/sa_database.hh"
#include "esp/transit.hh"

namespace egw::esp::outbound {

// Packets come in runs of one flow, so a batch remembers its last search.
struct LastSearch {
    Address source;
    Address destination;
    uint64_t upper_layer = 0;
    Sa* sa = nullptr;
};

// Reads the headers of the host's plaintext, and finds its SA. A relayed packet has one already.
Verdict select(Transit& transit, const SaDatabase& database, LastSearch& last);

// Checks the packet against the path's MTU, takes the SA's next sequence number, puts headers and trailer
// around the packet, and readies the job for CipherEngine::seal.
Verdict wrap(Transit& transit, SaGuard& guard);

// Finishes what depends on the ciphertext.
Verdict complete(Transit& transit);

}  // namespace egw::esp::outbound
