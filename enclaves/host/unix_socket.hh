// UNIX sockets at a path. Whoever reaches one of ours controls the gateway.
#pragma once

#include <sys/socket.h>

#include <string>

#include "host/descriptor.hh"

namespace egw::host {

// Both throw std::runtime_error, and give a socket that does not block.

// For its owner alone. A socket file that nobody listens on is replaced; any other file is left alone.
Descriptor listen_privately(const std::string& path, int type);

Descriptor connect_to(const std::string& path, int type);

}  // namespace egw::host
