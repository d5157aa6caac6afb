// The parts of an SA as text. The parsers fail as those of host/text.hh do.
#pragma once

#include <string>
#include <string_view>

#include "host/json_writer.hh"
#include "wire/sa.hh"

namespace egw::host {

Direction parse_direction(std::string_view text);
Action parse_action(std::string_view text);
DontFragment parse_dont_fragment(std::string_view text);
uint8_t parse_dscp(std::string_view text);
uint16_t parse_suite(std::string_view text);
Address parse_address(std::string_view text);

// As strongSwan writes them: 10.1.0.0/16, 10.2.0.7[tcp/443], fd00::/8[udp/5000-5100].
Selectors parse_selectors(std::string_view text);

const char* name_of(Action action);
std::string to_text(const Address& address);
std::string to_text(const Selectors& selectors);

// The members of an entry of the `sas` handler.
void write_sa(JsonWriter& json, const SaReport& report);

}  // namespace egw::host
