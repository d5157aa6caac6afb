// The values of the `drops` and `drop_reasons` handlers.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace egw {

using DropCounts = std::vector<std::pair<const char*, uint64_t>>;

std::string total_of(const DropCounts& drops);

// An object with the reasons that have occurred.
std::string json_of(const DropCounts& drops);

}  // namespace egw
