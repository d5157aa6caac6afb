#include "host/json_writer.hh"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace egw::host {

void JsonWriter::write(std::string_view text) {
    const auto plain = [](char letter) {
        return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    };
    if (std::ranges::all_of(text, plain)) {
        ((text_ += '"') += text) += '"';
    } else {
        text_ += nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
    }
}

}  // namespace egw::host
