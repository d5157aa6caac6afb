// Every timer and limit of the agent that is not a setting. docs/ike.md and docs/limits.md explain them.
#pragma once

#include "machine/settings.hh"

namespace egw::agent::timing {

// A request is sent again after the first wait, and then after half as long again each time.
constexpr Duration first_wait = 500ms;
constexpr Duration longest_wait = 3s;
constexpr Duration overdue = 4s;  // "no answer" is reported, and a new IKE SA is tried beside this one
constexpr unsigned retries = 5;   // of one request, with another cookie or group

// While traffic gets no answer, a request is sent a dozen times before it is overdue. So a path that loses a fifth
// of its packets each way seems dead about once in a million times.
constexpr Duration urgent_first_wait = 80ms;  // or a round trip; then an eighth longer each time
constexpr Duration urgent_overdue = 2s;
constexpr Duration longest_wait_for_traffic = 1s;  // between tries to reach a silent peer
constexpr size_t urgent_checks = 1000;             // in a second

// After a tunnel fails, it starts again; the pause doubles.
constexpr Duration first_pause = 500ms;
constexpr Duration longest_pause = 8s;
constexpr Duration after_collision = 1s;  // at most
constexpr Duration after_refusal = 10s;   // of a rekey or a further Child SA
constexpr Duration peer_goes_first = 3s;  // a responder leaves missing Child SAs to the initiator for this long
constexpr Duration duplicate_settles = 5s;
constexpr Duration unknown_to_peer_stays = 2s;  // beside the IKE SA that has replaced it
constexpr Duration old_session_stays = 1s;      // beside the one that has authenticated the peer again

constexpr Duration old_child_receives = 5s;  // for packets that were on their way during a rekey
constexpr Duration closed_sa_answers = 10s;  // in case our response to its last request was lost

// In a standby pair, a peer that goes on sending ESP for an unknown SA gets new Child SAs. The pause doubles.
constexpr Duration first_rekey_for_unknown_spi = 2s;  // after the IKE SA is established
constexpr Duration longest_between_rekeys_for_unknown_spi = 10min;
constexpr size_t sources_of_unknown_spis = 16384;

constexpr Duration half_open = 30s;
constexpr Duration cookie_secret = 60s;  // a cookie is good for one to two of these
constexpr size_t without_cookie = 32;    // half-open SAs, and IKE_SA_INIT requests in a second
constexpr size_t half_open_per_address = 64;
constexpr size_t repeated_answers = 10;      // in a second, for one IKE SA: anyone on the way can replay a request
constexpr size_t unprotected_answers = 100;  // in a second, to messages for no SA of ours

// An endpoint's link.
constexpr Duration between_calls = 500ms;  // doubling while nothing answers
constexpr Duration longest_between_calls = 2s;
constexpr Duration between_probes = 1s;
constexpr Duration between_hops = 1s;     // at least, when the router has lost the last
constexpr Duration first_resend = 100ms;  // doubling, up to the time between probes
constexpr Duration link_timeout = 10s;
constexpr Duration endpoints_go_first = 300ms;  // the longest that a rekey waits for them; less than first_wait
constexpr size_t resent_at_once = 16;

// Clients.
constexpr Duration client_calls = 5s;  // from a hello to its proof
constexpr Duration clients_return =
    30s;  // for which an earlier agent's SAs stay: they miss a keepalive within 13 s
constexpr Duration router_waits = 500ms;  // past a lease or a grace, for the agent to end the SAs itself
constexpr size_t lease_replies_per_millisecond = 8;
constexpr size_t clients_at_once = 16;
constexpr size_t client_refusals = 1000;     // in a second
constexpr size_t shortest_from_client = 16;  // so that no refusal is longer than what it refuses

// A tenant's chains.
constexpr Duration between_stage_checks = 1s;  // also how long a replaced set of SAs still receives
constexpr Duration between_stage_repairs = 100ms;
constexpr Duration chain_sas_outlast = 30s;  // its lifetime and a tenth, if it is not replaced

// How many tunnels may be starting, or telling their peers that the agent stops.
struct QueueLimits {
    size_t at_once;
    size_t for_a_peer;
    size_t for_a_cautious_peer;  // one of many, one with few tunnels left, or one that has ignored a tunnel
    Duration late_after;         // at least; one that is late no longer counts towards `at_once`
    Duration counts_for;         // at most
};
// By default, strongSwan asks a fourth from one address for a cookie, and ignores a sixth.
constexpr QueueLimits starting{256, 16, 3, 250ms, 2s};
constexpr size_t few_tunnels = 100;  // which are all up before one retransmission
constexpr QueueLimits stopping{128, 64, 64, 50ms, 50ms};
constexpr Duration last_delete = 1s;  // a stopping agent waits this long after its last progress
constexpr Duration longest_stop = 15s;
constexpr Duration between_refusals = 5s;  // of a disconnected tunnel's peer, which may call again at once
constexpr size_t sessions = 16;            // of one tunnel
constexpr Duration trace_stays = 10s;      // after its reader last asked
constexpr size_t trace_lines = 2000;
constexpr Duration repeated_message = 60s;
constexpr size_t warnings = 100;  // of all tunnels, in that time

}  // namespace egw::agent::timing
