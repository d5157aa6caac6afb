#include "io/configuration.hh"

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "features/chains/messages.hh"
#include "features/clients/messages.hh"
#include "features/endpoints/messages.hh"
#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::agent {
namespace {

using Json = nlohmann::json;

constexpr size_t most_tenants = 100;  // each has a connection to the ControlSocket
constexpr size_t most_addresses = 16;

template <typename Convert>
auto field(const Json& object, const std::string& key, const Convert& convert) {
    try {
        if (!object.contains(key)) throw std::invalid_argument("it is missing");
        return convert(object.at(key));
    } catch (const std::exception& error) {
        throw std::runtime_error(key + ": " + error.what());
    }
}

std::string text(const Json& value) {
    return host::printable(text_bytes(value.get<std::string>()));
}

Address address(const Json& value) {
    return host::parse_address(value.get<std::string>());
}

Selectors selectors(const Json& value) {
    Selectors parsed = host::parse_selectors(value.get<std::string>());
    if (!well_formed(parsed)) throw std::invalid_argument("expected 1 to 32 subnets");
    return parsed;
}

auto seconds(double least) {
    return [least](const Json& value) {
        const auto count = value.get<double>();
        if (!(count >= least && count <= 366 * 86400.0))
            throw std::invalid_argument("expected seconds, from " + Json(least).dump() + " up to a year");
        return Duration(static_cast<int64_t>(count * 1000));
    };
}

auto words(size_t most) {
    return [most](const Json& list) {
        if (!list.is_array() || list.size() > most)
            throw std::invalid_argument("expected a list of at most " + std::to_string(most));
        std::vector<std::string> names;
        for (const Json& name : list) {
            if (names.emplace_back(text(name)).find(' ') != std::string::npos)
                throw std::invalid_argument("expected names");
        }
        return names;
    };
}

bool flag(const Json& value) {
    return value.get<bool>();
}

template <typename Number>
Number positive(const Json& value) {
    return host::parse_number(value.dump(), 1, std::numeric_limits<Number>::max());
}

TunnelSettings read_tunnel(const Json& entry, const Address& own) {
    TunnelSettings tunnel;
    tunnel.name = field(entry, "name", text);
    tunnel.start = field(entry, "start", [](const Json& value) {
        return static_cast<Start>(
            host::parse_choice(value.get<std::string>(), std::array{"always", "traffic", "respond"}));
    });
    tunnel.peer = field(entry, "peer", [&](const Json& value) {
        if (value == "any" && tunnel.start == Start::respond) return Address();
        if (own.valid() && address(value).version != own.version)
            throw std::invalid_argument("expected the IP version of address");
        return address(value);
    });
    tunnel.local = field(entry, "local_subnets", selectors);
    tunnel.remote = field(entry, "remote_subnets", selectors);
    tunnel.ike_lifetime = field(entry, "ike_lifetime", seconds(1));
    tunnel.esp_lifetime = field(entry, "esp_lifetime", seconds(1));
    tunnel.liveness = field(entry, "liveness", seconds(0));
    tunnel.timeout = field(entry, "timeout", seconds(1));
    tunnel.keepalive = field(entry, "keepalive", seconds(1));
    tunnel.ike = field(entry, "ike", text);
    tunnel.esp = field(entry, "esp", text);
    tunnel.local_id = field(entry, "local_id", text);
    tunnel.remote_id = field(entry, "remote_id", text);
    tunnel.signs = field(entry, "signs", flag);
    if (entry.contains("ppk")) tunnel.has_ppk = field(entry, "ppk", flag);
    if (entry.contains("peer_port")) tunnel.peer_port = field(entry, "peer_port", positive<uint16_t>);
    if (entry.contains("local_id_type")) tunnel.local_id_type = field(entry, "local_id_type", positive<uint8_t>);
    if (entry.contains("remote_id_type")) tunnel.remote_id_type = field(entry, "remote_id_type", positive<uint8_t>);
    if (entry.contains("any_subnets")) tunnel.any_subnets = field(entry, "any_subnets", flag);
    if (entry.contains("encap")) {
        tunnel.forced_udp = field(entry, "encap", [](const Json& value) {
            return static_cast<ForcedUdp>(host::parse_choice(text(value), std::array{"never", "ipv4", "always"}));
        });
    }
    for (const char* key : {"certificate_expires", "ca_expires", "crl_expires"}) {
        if (entry.contains(key))
            tunnel.expiry[key] = field(entry, key, [](const Json& value) { return value.get<uint64_t>(); });
    }
    if (entry.contains("backup_for")) tunnel.backup_for = field(entry, "backup_for", text);
    if (entry.contains("peer_error")) tunnel.peer_error = field(entry, "peer_error", text);
    if (!entry.contains("action")) return tunnel;
    tunnel.action = field(entry, "action", [](const Json& value) { return host::parse_action(text(value)); });
    tunnel.endpoints = field(entry, "endpoints", [](const Json& names) {
        if (names.size() > limits::endpoints) throw std::invalid_argument("there are too many");
        return names.get<std::vector<std::string>>();
    });
    if (entry.contains("chain")) tunnel.chain = field(entry, "chain", words(limits::chain_length));
    return tunnel;
}

FunctionSettings read_function(const Json& entry, const Address& /*own*/) {
    return {field(entry, "name", text), field(entry, "stages", words(limits::instances))};
}

EndpointSettings read_endpoint(const Json& entry, const Address& own) {
    EndpointSettings endpoint{field(entry, "name", text), field(entry, "address", address)};
    if (endpoint.address.version != own.version)
        throw std::invalid_argument("address: expected the IP version of inside_address");
    return endpoint;
}

template <typename Read>
auto named_list(size_t most, const Address& own, Read read) {
    return [most, own, read](const Json& list) {
        if (!list.is_array() || list.size() > most)
            throw std::invalid_argument("expected a list of at most " + std::to_string(most));
        std::vector<decltype(read(list, own))> entries;
        std::set<std::string> names;
        for (const Json& entry : list) {
            try {
                entries.push_back(read(entry, own));
            } catch (const std::exception& error) {
                throw std::runtime_error("number " + std::to_string(entries.size() + 1) + ": " + error.what());
            }
            if (!names.insert(entries.back().name).second)
                throw std::invalid_argument("two are named " + entries.back().name);
        }
        return entries;
    };
}

TenantSettings read_lists(const Json& root, const TenantConfiguration& configured) {
    const Address own = configured.settings.socket_mark ? Address() : configured.settings.addresses.front();
    TenantSettings settings{field(root, "tunnels", named_list(configured.most_tunnels, own, read_tunnel))};
    if (root.contains("endpoints"))
        settings.endpoints = field(
            root, "endpoints", named_list(limits::endpoints, configured.settings.inside_address, read_endpoint));
    if (root.contains("functions"))
        settings.functions = field(root, "functions", named_list(limits::functions, {}, read_function));
    std::set<std::string_view> first;
    for (const TunnelSettings& tunnel : settings.tunnels) {
        if (tunnel.backup_for.empty())
            first.insert(tunnel.name);
        else if (!first.contains(tunnel.backup_for))
            throw std::runtime_error("backup_for: expected an earlier tunnel that is no backup itself");
    }
    size_t hops = 0;
    for (const TunnelSettings& tunnel : settings.tunnels) hops += tunnel.endpoints.size();
    if (hops > limits::hops)
        throw std::runtime_error("tunnels: expected at most " + std::to_string(limits::hops) +
                                 " endpoints in all their lists");
    return settings;
}

auto number(uint64_t least, uint64_t most) {
    return [=](const Json& value) { return host::parse_number(value.dump(), least, most); };
}

auto mtu_for(const Address& own) {
    return number(own.version == 4 ? limits::min_ipv4_mtu : limits::min_ipv6_mtu, limits::packet_size);
}

auto path_from(const std::filesystem::path& file) {
    return
        [folder = file.parent_path()](const Json& value) { return (folder / value.get<std::string>()).string(); };
}

TenantConfiguration read_common_keys(const Json& root, const Json& entry, const std::filesystem::path& file) {
    TenantConfiguration configured;
    configured.router_socket = field(root, "router_socket", path_from(file));
    configured.bridge_socket = field(entry, "bridge_socket", path_from(file));
    configured.bridge = field(entry, "bridge", [](const Json& value) {
        if (text(value).find_first_of(" \\") != std::string::npos)
            throw std::invalid_argument("expected an element's name");
        return text(value);
    });
    Settings& settings = configured.settings;
    if (entry.contains("listen")) {
        for (const std::string& one : field(entry, "listen", words(most_addresses)))
            settings.addresses.push_back(field({{"listen", one}}, "listen", address));
        settings.socket_mark = field(entry, "mark", number(0, UINT32_MAX));
    } else {
        settings.addresses = {field(entry, "address", address)};
    }
    settings.mtu = field(entry, "mtu", mtu_for(settings.socket_mark ? Address() : settings.addresses.front()));
    settings.in_pair = entry.value("standby_pair", false);
    return configured;
}

TenantConfiguration read_tenant(const Json& root, const Json& entry, const std::filesystem::path& file) {
    TenantConfiguration configured = read_common_keys(root, entry, file);
    if (entry.contains("inside_address")) {
        configured.settings.inside_address = field(entry, "inside_address", address);
        configured.settings.inside_mtu = field(entry, "inside_mtu", mtu_for(configured.settings.inside_address));
    }
    configured.key = field(entry, "public_key", [](const Json& value) {
        const Buffer key = host::parse_hex(text(value));
        if (key.size() != sizeof(PublicKey)) throw std::invalid_argument("expected 32 bytes, in hex");
        return decode<PublicKey>(key);
    });
    configured.most_tunnels = field(entry, "max_tunnels", number(1, limits::tunnels));
    if (entry.contains("max_clients"))
        configured.settings.most_clients = field(entry, "max_clients", number(0, limits::clients));
    configured.large = configured.most_tunnels > limits::usual_tunnels;
    return configured;
}

// The parser's callback could check this, but with one its time grows with the square of a list's length.
void check_nesting(std::string_view json, int most) {
    int depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < json.size(); ++at) {
        const char letter = json[at];
        if (letter == '\\') ++at;
        if (letter == '"') in_string = !in_string;
        if (in_string) continue;
        if (letter == ']' || letter == '}') --depth;
        if ((letter == '[' || letter == '{') && ++depth > most)
            throw std::invalid_argument("they are nested too deeply");
    }
}

unsigned version_of(const Json& root, unsigned newest) {
    return field(root, "version", [&](const Json& value) {
        if (!value.is_number_unsigned() || value < 1 || value > newest)
            throw std::invalid_argument(std::string("expected 1") + (newest == 2 ? " or 2" : "") +
                                        "; the file is for another release");
        return value.get<unsigned>();
    });
}

}  // namespace

Configuration read_configuration(const std::filesystem::path& file, const std::optional<std::string>& json) try {
    std::ifstream stream(file);
    if (!stream && !json) throw std::system_error(errno, std::generic_category(), "cannot be read");
    const Json root = json ? Json::parse(*json) : Json::parse(stream);
    const unsigned version = version_of(root, 2);
    Configuration configuration;
    if (version == 1) {
        TenantConfiguration& configured = configuration.tenants[""] = read_common_keys(root, root, file);
        configuration.first_settings = read_lists(root, configured);
        configured.large = configuration.first_settings.tunnels.size() > limits::usual_tunnels;
    } else {
        field(root, "tenants", [&](const Json& tenants) {
            if (!tenants.is_object() || tenants.size() > most_tenants)
                throw std::invalid_argument("expected an object with at most " + std::to_string(most_tenants));
            for (const auto& [name, entry] : tenants.items()) {
                if (name.empty() || text(name) != name) throw std::invalid_argument("expected plain names");
                configuration.tenants[name] =
                    field(tenants, name, [&](const Json& one) { return read_tenant(root, one, file); });
            }
        });
    }
    configuration.control_socket = field(root, "control_socket", path_from(file));
    return configuration;
} catch (const std::exception& error) {
    throw std::runtime_error(file.string() + ": " + error.what());
}

TenantSettings read_tenant_settings(const std::string& json, const TenantConfiguration& configured) try {
    check_nesting(json, 4);
    const Json root = Json::parse(json);
    version_of(root, 1);
    return read_lists(root, configured);
} catch (const std::exception& error) {
    throw std::runtime_error(std::string("settings: ") + error.what());
}

}  // namespace egw::agent
