// Inbound processing (RFC 4303 3.4), in the order in which Worker calls it.
#pragma once

#include "esp/sa_database.hh"
#include "esp/transit.hh"

namespace egw::esp::inbound {

// Reads the outer headers, and leaves what follows them as the job's packet.
Verdict read_outer(Transit& transit);

// `likely` is the SA of an earlier packet in the batch, if any.
Verdict find_sa(Transit& transit, const SaDatabase& database, Sa* likely);

// Checks lengths and sequence number, and readies the job to be opened.
Verdict admit(Transit& transit);

// Takes an authentic packet's number, once.
Verdict accept(Transit& transit, SaGuard& guard);

// Finds the inner packet, and checks it against the selectors.
Verdict unwrap(Transit& transit, const SaDatabase& database, LastSearch& admitted);

// Counts it against the SA's limit.
Verdict account(Transit& transit, SaGuard& guard);

// Does what the SA's action says. To relay, it chooses the outbound SA.
Verdict act(Transit& transit, const SaDatabase& database);

}  // namespace egw::esp::inbound
