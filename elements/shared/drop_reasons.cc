#include "shared/drop_reasons.hh"

#include <nlohmann/json.hpp>

namespace egw {

std::string total_of(const DropCounts& drops) {
    uint64_t total = 0;
    for (const auto& [reason, count] : drops) total += count;
    return std::to_string(total);
}

std::string json_of(const DropCounts& drops) {
    nlohmann::json reasons = nlohmann::json::object();
    for (const auto& [reason, count] : drops) {
        if (count != 0) reasons[reason] = count;
    }
    return reasons.dump();
}

}  // namespace egw
