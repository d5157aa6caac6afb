// Reading the words and numbers that people type.
// Each parser throws std::invalid_argument, saying what it expected. None repeats its input, which
// could be a misplaced key.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace egw::host {

std::string lower_case(std::string_view text);

// The non-empty runs between any of the separators.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

// The index of the choice that the text spells, in either case.
size_t parse_choice(std::string_view text, std::span<const char* const> choices);

// Decimal, or hexadecimal after 0x.
uint64_t parse_number(std::string_view text, uint64_t least, uint64_t most);

// Pairs of hex digits, perhaps after 0x and with spaces or colons between them.
std::vector<uint8_t> parse_hex(std::string_view text);

std::string to_hex(std::span<const uint8_t> bytes);

// Someone else's bytes, as one line of ASCII.
std::string printable(std::span<const uint8_t> bytes);

}  // namespace egw::host
