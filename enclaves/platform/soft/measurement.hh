// What stands for MRENCLAVE on `soft`: an image's build ID, or the hash of a preloaded program's manifest.
#pragma once

#include "wire/channel.hh"

namespace egw::platform {

Digest own_measurement();

}  // namespace egw::platform
