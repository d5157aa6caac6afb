#include "host/text.hh"

#include <algorithm>
#include <array>
#include <charconv>

namespace egw::host {
namespace {

constexpr std::string_view hex_digits = "0123456789abcdef";
constexpr uint8_t no_digit = 0xff;

// A table, since a large policy comes as megabytes of hex.
constexpr std::array<uint8_t, 256> digit_values = [] {
    std::array<uint8_t, 256> values{};
    values.fill(no_digit);
    for (uint8_t value = 0; value < 16; ++value)
        values[hex_digits[value]] = values["0123456789ABCDEF"[value]] = value;
    return values;
}();

bool remove_hex_prefix(std::string_view& text) {
    const bool found = text.starts_with("0x") || text.starts_with("0X");
    if (found) text.remove_prefix(2);
    return found;
}

template <typename Integer>
bool read_whole(std::string_view text, Integer& value, int base) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    return error == std::errc() && end == text.end();
}

}  // namespace

std::string lower_case(std::string_view text) {
    std::string lowered(text);
    for (char& letter : lowered) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return lowered;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> parts;
    for (size_t start = 0; (start = text.find_first_not_of(separators, start)) != std::string_view::npos;) {
        parts.push_back(text.substr(start, text.find_first_of(separators, start) - start));
        start += parts.back().size();
    }
    return parts;
}

size_t parse_choice(std::string_view text, std::span<const char* const> choices) {
    const auto found = std::find(choices.begin(), choices.end(), lower_case(text));
    if (found != choices.end()) return found - choices.begin();
    std::string message = "expected ";
    for (size_t i = 0; i < choices.size(); ++i) {
        message.append(i == 0 ? "" : i + 1 < choices.size() ? ", " : " or ").append(choices[i]);
    }
    throw std::invalid_argument(message);
}

uint64_t parse_number(std::string_view text, uint64_t least, uint64_t most) {
    const int base = remove_hex_prefix(text) ? 16 : 10;
    uint64_t value = 0;
    if (read_whole(text, value, base) && least <= value && value <= most) return value;
    throw std::invalid_argument("expected a number from " + std::to_string(least) + " to " + std::to_string(most));
}

std::vector<uint8_t> parse_hex(std::string_view text) {
    remove_hex_prefix(text);
    std::vector<uint8_t> bytes;
    bytes.reserve(text.size() / 2);
    for (size_t at = 0; at < text.size(); ++at) {
        const unsigned high = digit_values[static_cast<uint8_t>(text[at])];
        if (high > 15 && std::string_view(" \t\r\n:").find(text[at]) != std::string_view::npos) continue;
        const unsigned low = ++at < text.size() ? digit_values[static_cast<uint8_t>(text[at])] : no_digit;
        if ((high | low) > 15) throw std::invalid_argument("expected hex digits, two for each byte");
        bytes.push_back(high << 4 | low);
    }
    return bytes;
}

std::string to_hex(std::span<const uint8_t> bytes) {
    std::string text(2 * bytes.size(), '0');
    for (size_t at = 0; at < bytes.size(); ++at) {
        text[2 * at] = hex_digits[bytes[at] >> 4];
        text[2 * at + 1] = hex_digits[bytes[at] & 15];
    }
    return text;
}

std::string printable(std::span<const uint8_t> bytes) {
    std::string text;
    for (const uint8_t& byte : bytes) {
        if (byte >= ' ' && byte <= '~' && byte != '\\') {
            text += static_cast<char>(byte);
        } else {
            text += "\\x" + to_hex({&byte, 1});
        }
    }
    return text;
}

}  // namespace egw::host
