// Shares the one thread between the live graph's tasks, its descriptors, ControlSocket and signals.
#pragma once

#include "driver/control_server.hh"

namespace miniclick {

// Blocks SIGINT and SIGTERM, and returns a descriptor that they make readable. No handler ever runs, so none
// can interrupt an enclave. Call it before any thread is started, since threads inherit the mask.
Descriptor catch_stop_signals();

// Returns when an element, a client or a signal asks the driver to stop.
void run_event_loop(Driver& driver, ControlServer& server, const Descriptor& stop_signals);

}  // namespace miniclick
