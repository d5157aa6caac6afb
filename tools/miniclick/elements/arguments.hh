// The argument types of click(5) that stock elements take, as parsers for Args, and their written forms.
#pragma once

#include <click/args.hh>
#include <optional>

#include "elements/headers.hh"

namespace miniclick {

std::optional<bool> parse_bool(std::string_view text);
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<std::string> parse_string(std::string_view text);
std::optional<std::string> parse_file_name(std::string_view text);
std::optional<uint64_t> parse_nanoseconds(std::string_view text);
std::optional<IpAddress> parse_ip_address(std::string_view text);
std::optional<Prefix> parse_prefix(std::string_view text);  // a bare address is a prefix of 32 bits
std::optional<EthernetAddress> parse_ethernet_address(std::string_view text);

std::string text_of(bool value);
std::string ip_text(IpAddress address);
std::string text_of(const Prefix& prefix);
std::string text_of(const EthernetAddress& address);

template <typename Parsed>
struct Expecting {
    std::optional<Parsed> (*parse_text)(std::string_view);
    const char* expected;

    template <typename Value>
    bool parse(const String& text, Value& value, const ArgContext& args) const {
        const std::optional<Parsed> parsed = parse_text(text);
        if (parsed) {
            value = *parsed;
        } else {
            args.error("expected %s", expected);
        }
        return parsed.has_value();
    }
};

inline constexpr Expecting<bool> bool_arg{parse_bool, "true or false"};
inline constexpr Expecting<std::string> string_arg{parse_string, "a string, in quotes if it has spaces"};
inline constexpr Expecting<std::string> file_name_arg{
    parse_file_name,
    "a file name, in quotes if it has spaces (a leading '~' or a compressed file needs FastClick)"};
inline constexpr Expecting<uint64_t> time_arg{parse_nanoseconds, "a time, such as 30, 1.5s, 200ms or 5min"};
inline constexpr Expecting<IpAddress> ip_address_arg{parse_ip_address, "an IPv4 address"};
inline constexpr Expecting<Prefix> prefix_arg{parse_prefix, "an IPv4 address or prefix"};
inline constexpr Expecting<EthernetAddress> ethernet_arg{parse_ethernet_address, "an Ethernet address"};

struct NumberArg {
    int64_t least;
    int64_t most;

    template <typename Value>
    bool parse(const String& text, Value& value, const ArgContext& args) const {
        const std::optional<int64_t> parsed = parse_integer(text);
        if (!parsed || *parsed < least || *parsed > most) {
            args.error("expected a number from %jd to %jd", least, most);
            return false;
        }
        value = *parsed;
        return true;
    }
};

}  // namespace miniclick
