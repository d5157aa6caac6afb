// A batch's way through a function: copy in, decapsulate, filter, encapsulate, copy out (trust rules 7 and 8).
#pragma once

#include "function/instance.hh"

namespace egw::function {

// One thread at a time.
Status serve_batch(Instance& instance, const void* host_request);

}  // namespace egw::function
