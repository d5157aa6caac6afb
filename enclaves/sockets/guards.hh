// Keeps lwIP from the states, each within a peer's reach, in which it goes wrong. A failed assertion ends the
// enclave.
#pragma once

#include "wire/bytes.hh"

struct tcp_pcb;

namespace egw::sockets {

// The size of the pieces into which lwIP cuts what is written. Call it before each write.
size_t segment_size(tcp_pcb& pcb);

// Of a packet with a whole header.
bool ends_past_any_datagram(Bytes packet);

// Call it before lwIP's timers.
void guard_window_probes();

}  // namespace egw::sockets
