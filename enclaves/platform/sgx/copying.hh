#pragma once

#include <atomic>
#include <cstddef>

namespace egw::platform {

// How wide the CPU's registers are: 16, 32 or 64.
void choose_copy_width(size_t bytes);

}  // namespace egw::platform
