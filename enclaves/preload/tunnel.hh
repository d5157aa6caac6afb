// The client's enclave inside this process, and its link to the router. Every call needs the lock, and none waits.
#pragma once

#include <cstdint>

namespace egw::preload::tunnel {

// Once, before the program can change its environment. The manifest fixes the tenant and the arguments.
void configure(int count, char** arguments);

// If there is no link. The router serves one process at a time, and another waits its turn.
void connect();

int descriptor();        // -1 without a link
uint64_t link_number();  // another for each link

bool has_address();  // from this link

// Whether this very process made the link. A child from `clone` has its parent's. This alone needs no lock.
bool is_own();

// Takes what the router has sent, and runs lwIP's timers.
void receive();

// False if some has to wait for room in the link.
bool send();

// Closes the link, and wipes every key.
void disconnect();

}  // namespace egw::preload::tunnel
