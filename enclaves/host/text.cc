#include "host/text.hh"

#include <algorithm>
#include <charconv>

namespace egw::host {
namespace {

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
    for (const std::string_view group : split(text, " \t\r\n:")) {
        for (size_t at = 0; at < group.size(); at += 2) {
            if (at + 1 == group.size() || !read_whole(group.substr(at, 2), bytes.emplace_back(), 16)) {
                throw std::invalid_argument("expected hex digits, two for each byte");
            }
        }
    }
    return bytes;
}

std::string to_hex(std::span<const uint8_t> bytes) {
    std::string text;
    for (const uint8_t byte : bytes) text.append({"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]});
    return text;
}

std::string printable(std::span<const uint8_t> bytes) {
    std::string text;
    for (const uint8_t& byte : bytes) {
        text += byte >= ' ' && byte <= '~' && byte != '\\' ? std::string(1, byte) : "\\x" + to_hex({&byte, 1});
    }
    return text;
}

}  // namespace egw::host
