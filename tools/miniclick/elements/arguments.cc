#include "elements/arguments.hh"

#include <bit>
#include <charconv>
#include <click/confparse.hh>
#include <cmath>
#include <cstdio>

#include "runtime/text.hh"

namespace miniclick {
namespace {

constexpr size_t npos = std::string_view::npos;

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (size_t end = text.find(separator); end != npos; end = text.find(separator)) {
        parts.push_back(text.substr(0, end));
        text.remove_prefix(end + 1);
    }
    parts.push_back(text);
    return parts;
}

// One to four octets, as in "18.26.4". The mask covers those that were written.
std::optional<Prefix> parse_octets(std::string_view text) {
    const std::vector<std::string_view> parts = split(text, '.');
    if (parts.size() > 4) return std::nullopt;
    Prefix written;
    for (size_t i = 0; i < parts.size(); ++i) {
        const std::optional<size_t> octet = parse_decimal(parts[i], UINT8_MAX);
        if (!octet) return std::nullopt;
        written.address |= *octet << (24 - 8 * i);
        written.mask |= 0xffU << (24 - 8 * i);
    }
    return written;
}

std::optional<IpAddress> parse_mask(std::string_view text) {
    if (const std::optional<size_t> bits = parse_decimal(text, 32)) return *bits == 0 ? 0 : ~0U << (32 - *bits);
    const std::optional<IpAddress> mask = parse_ip_address(text);
    return mask && std::countl_one(*mask) == std::popcount(*mask) ? mask : std::nullopt;
}

}  // namespace

std::optional<bool> parse_bool(std::string_view text) {
    if (text == "true" || text == "yes" || text == "1") return true;
    if (text == "false" || text == "no" || text == "0") return false;
    return std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
    const bool negative = text.starts_with('-');
    if (negative || text.starts_with('+')) text.remove_prefix(1);
    const bool hex = text.starts_with("0x") || text.starts_with("0X");
    const int base = hex ? 16 : text.starts_with('0') ? 8 : 10;
    uint64_t magnitude = 0;
    const auto [end, error] = std::from_chars(text.begin() + (hex ? 2 : 0), text.end(), magnitude, base);
    if (error != std::errc() || end != text.end() || magnitude > INT64_MAX) return std::nullopt;
    return negative ? -static_cast<int64_t>(magnitude) : static_cast<int64_t>(magnitude);
}

std::optional<std::string> parse_string(std::string_view text) {
    if (split_words(text).size() != 1) return std::nullopt;
    return cp_unquote(text);
}

std::optional<std::string> parse_file_name(std::string_view text) {
    std::optional<std::string> name = parse_string(text);
    if (!name || name->empty() || name->starts_with('~') || name->find('\0') != npos) return std::nullopt;
    for (const char* suffix : {".gz", ".bz2", ".Z"}) {
        if (name->ends_with(suffix)) return std::nullopt;
    }
    return name;
}

std::optional<uint64_t> parse_nanoseconds(std::string_view text) {
    constexpr std::pair<std::string_view, double> units[] = {{"", 1e9},     {"s", 1e9},    {"sec", 1e9},
                                                             {"ms", 1e6},   {"m", 60e9},   {"min", 60e9},
                                                             {"h", 3600e9}, {"hr", 3600e9}};
    constexpr double longest = 30 * 24 * 3600e9;
    if (text.empty() || !is_digit(text[0])) return std::nullopt;
    double count = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), count, std::chars_format::fixed);
    for (const auto& [unit, nanoseconds] : units) {
        if (error == std::errc() && trim({end, text.end()}) == unit && count * nanoseconds <= longest) {
            return std::llround(count * nanoseconds);
        }
    }
    return std::nullopt;
}

std::optional<IpAddress> parse_ip_address(std::string_view text) {
    const std::optional<Prefix> written = parse_octets(text);
    return written && written->mask == ~0U ? std::optional(written->address) : std::nullopt;
}

std::optional<Prefix> parse_prefix(std::string_view text) {
    const size_t slash = text.find('/');
    const std::optional<Prefix> written = parse_octets(text.substr(0, slash));
    const std::optional<IpAddress> mask = slash == npos ? ~0U : parse_mask(text.substr(slash + 1));
    if (!written || !mask || (*mask & ~written->mask) != 0) return std::nullopt;
    return Prefix{written->address, *mask};
}

std::optional<EthernetAddress> parse_ethernet_address(std::string_view text) {
    const std::vector<std::string_view> parts = split(text, text.find(':') != npos ? ':' : '-');
    EthernetAddress address;
    if (parts.size() != address.size()) return std::nullopt;
    for (size_t i = 0; i < parts.size(); ++i) {
        const auto [end, error] = std::from_chars(parts[i].begin(), parts[i].end(), address[i], 16);
        if (error != std::errc() || end != parts[i].end() || parts[i].size() > 2) return std::nullopt;
    }
    return address;
}

std::string text_of(bool value) {
    return value ? "true" : "false";
}

std::string ip_text(IpAddress address) {
    std::string text = std::to_string(address >> 24);
    for (const int shift : {16, 8, 0}) text += '.' + std::to_string(address >> shift & 0xff);
    return text;
}

std::string text_of(const Prefix& prefix) {
    return ip_text(prefix.address & prefix.mask) + '/' + std::to_string(std::popcount(prefix.mask));
}

std::string text_of(const EthernetAddress& address) {
    char text[sizeof "00-00-00-00-00-00"];
    snprintf(text, sizeof text, "%02X-%02X-%02X-%02X-%02X-%02X", address[0], address[1], address[2], address[3],
             address[4], address[5]);
    return text;
}

}  // namespace miniclick
