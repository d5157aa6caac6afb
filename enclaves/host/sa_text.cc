#include "host/sa_text.hh"

#include <arpa/inet.h>

#include <map>

#include "host/text.hh"
#include "wire/ip.hh"

namespace egw::host {
namespace {

constexpr std::array<const char*, 2> direction_names = {"in", "out"};
constexpr std::array<const char*, 3> action_names = {"terminate", "forward", "relay"};

uint16_t parse_protocol(std::string_view text) {
    static const std::map<std::string, uint16_t> names = {
        {"any", 0},  {"icmp", protocol::icmp},     {"tcp", protocol::tcp},          {"udp", protocol::udp},
        {"gre", 47}, {"icmpv6", protocol::icmpv6}, {"ipv6-icmp", protocol::icmpv6}, {"sctp", protocol::sctp}};
    const auto found = names.find(lower_case(text));
    return found != names.end() ? found->second : parse_number(text, 0, 255);
}

// For ICMP the number is a message type, and stands for all its codes.
void parse_ports(std::string_view text, Selector& selector) {
    if (!has_ports(selector.protocol) && !is_icmp(selector.protocol)) throw std::invalid_argument("no ports");
    const uint64_t most = is_icmp(selector.protocol) ? 0xff : 0xffff;
    const size_t dash = text.find('-');
    const uint64_t first = parse_number(text.substr(0, dash), 0, most);
    const uint64_t last = dash == std::string_view::npos ? first : parse_number(text.substr(dash + 1), first, most);
    selector.first_port = is_icmp(selector.protocol) ? first << 8 : first;
    selector.last_port = is_icmp(selector.protocol) ? last << 8 | 0xff : last;
}

Selector parse_selector(std::string_view text) {
    Selector selector;
    if (const size_t bracket = text.find('['); bracket != std::string_view::npos && text.ends_with(']')) {
        const std::string_view upper = text.substr(bracket + 1, text.size() - bracket - 2);
        const size_t slash = upper.find('/');
        selector.protocol = parse_protocol(upper.substr(0, slash));
        if (slash != std::string_view::npos) parse_ports(upper.substr(slash + 1), selector);
        text = text.substr(0, bracket);
    }
    const size_t slash = text.find('/');
    const Address address = parse_address(text.substr(0, slash));
    selector.prefix_length =
        slash == std::string_view::npos ? address.bits() : parse_number(text.substr(slash + 1), 0, address.bits());
    selector.prefix = address.prefix(selector.prefix_length);
    return selector;
}

// A rekey is due at three quarters of either limit, or at the policy's soft limit.
const char* state_of(const SaReport& report) {
    const uint64_t sequence_limit = report.parameters.sequence_limit();
    const uint64_t byte_limit = report.parameters.byte_limit;
    if (report.usage.sequence >= sequence_limit || report.usage.bytes >= byte_limit) return "expired";
    const bool due = report.usage.sequence >= sequence_limit / 4 * 3 || report.usage.bytes >= byte_limit / 4 * 3;
    return report.standby != 0 ? "standby" : due || report.rekey_due != 0 ? "rekey_due" : "active";
}

}  // namespace

Direction parse_direction(std::string_view text) {
    return static_cast<Direction>(parse_choice(text, direction_names));
}

Action parse_action(std::string_view text) {
    return static_cast<Action>(parse_choice(text, action_names));
}

DontFragment parse_dont_fragment(std::string_view text) {
    return static_cast<DontFragment>(parse_choice(text, std::array{"copy", "set", "clear"}));
}

uint8_t parse_dscp(std::string_view text) {
    return lower_case(text) == "copy" ? copy_dscp : parse_number(text, 0, 63);
}

uint16_t parse_suite(std::string_view text) {
    static const std::map<std::string, std::string> synonyms = {{"aes", "aes128"},
                                                                {"aes128gcm", "aes128gcm16"},
                                                                {"aes128gcm128", "aes128gcm16"},
                                                                {"aes256gcm", "aes256gcm16"},
                                                                {"aes256gcm128", "aes256gcm16"},
                                                                {"sha2_256", "sha256"},
                                                                {"sha2_384", "sha384"},
                                                                {"sha2_512", "sha512"}};
    std::string name;
    for (const std::string_view part : split(text, "-")) {
        const auto synonym = synonyms.find(lower_case(part));
        name.append(name.empty() ? "" : "-").append(synonym == synonyms.end() ? part : synonym->second);
    }
    std::array<const char*, suite_count> names{};
    for (size_t i = 0; i < suite_count; ++i) names[i] = suites[i].name;
    return parse_choice(name, names);
}

Address parse_address(std::string_view text) {
    const std::string terminated(text);
    uint8_t bytes[16];
    if (inet_pton(AF_INET, terminated.c_str(), bytes) == 1) return Address::read_ipv4({bytes, sizeof bytes}, 0);
    if (inet_pton(AF_INET6, terminated.c_str(), bytes) == 1) return Address::read_ipv6({bytes, sizeof bytes}, 0);
    throw std::invalid_argument("expected an IPv4 or IPv6 address");
}

Selectors parse_selectors(std::string_view text) {
    Selectors selectors;
    for (const std::string_view one : split(text, " \t\r\n,")) {
        try {
            selectors.push_back(parse_selector(one));
        } catch (const std::invalid_argument&) {
            throw std::invalid_argument("selector " + std::to_string(selectors.size() + 1) +
                                        ": expected a prefix such as 10.1.0.0/16, perhaps followed by "
                                        "[tcp], [tcp/443] or [udp/5000-5100]");
        }
    }
    return selectors;
}

const char* name_of(Action action) {
    return action_names.at(static_cast<size_t>(action));
}

std::string to_text(const Address& address) {
    uint8_t bytes[16];
    char text[INET6_ADDRSTRLEN];
    address.write({bytes, sizeof bytes}, 0);
    return inet_ntop(address.version == 4 ? AF_INET : AF_INET6, bytes, text, sizeof text);
}

std::string to_text(const Selectors& selectors) {
    std::string text;
    for (const Selector& one : selectors) {
        text += (text.empty() ? "" : " ") + to_text(one.prefix) + "/" + std::to_string(one.prefix_length);
        if (one.protocol == 0) continue;
        text += "[" + (one.protocol == protocol::tcp   ? "tcp"
                       : one.protocol == protocol::udp ? "udp"
                                                       : std::to_string(one.protocol));
        if (!one.any_port()) text += "/" + std::to_string(one.first_port);
        if (!one.any_port() && one.last_port != one.first_port) text += "-" + std::to_string(one.last_port);
        text += "]";
    }
    return text.empty() ? "nothing" : text;
}

void write_sa(JsonWriter& json, const SaReport& report) {
    const SaParameters& sa = report.parameters;
    json.member("spi", sa.spi);
    json.member("direction", direction_names.at(static_cast<size_t>(sa.direction)));
    json.member("suite", suites[sa.suite].name);
    json.member("packets", report.usage.packets);
    json.member("bytes", report.usage.bytes);
    json.member("drops", report.drops);
    json.member("seq", report.usage.sequence);
    json.member("state", state_of(report));
    json.member("action", name_of(sa.action));
    json.member("local", to_text(sa.local));
    json.member("remote", to_text(sa.remote));
    json.member("esn", sa.esn != 0);
    json.member("path_mtu", report.path_mtu);
    json.member("inner_mtu", report.inner_mtu);
    if (sa.remote_udp_port != 0) json.member("remote_port", sa.remote_udp_port);
    if (report.child != 0) json.member("child", report.child);
}

}  // namespace egw::host
