#include "io/configuration.hh"

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "host/sa_text.hh"
#include "host/text.hh"
#include "wire/ike/limits.hh"

namespace egw::agent {
namespace {

using Json = nlohmann::json;

constexpr unsigned format_version = 1;

template <typename Convert>
auto field(const Json& object, const std::string& key, Convert convert) {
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

TunnelSettings read_tunnel(const Json& entry, const Address& own) {
    TunnelSettings tunnel;
    tunnel.name = field(entry, "name", text);
    tunnel.start = field(entry, "start", [](const Json& value) {
        return static_cast<Start>(
            host::parse_choice(value.get<std::string>(), std::array{"always", "traffic", "respond"}));
    });
    tunnel.peer = field(entry, "peer", [&](const Json& value) {
        if (value == "any" && tunnel.start == Start::respond) return Address();
        if (address(value).version != own.version)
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
    tunnel.signs = field(entry, "signs", [](const Json& value) { return value.get<bool>(); });
    return tunnel;
}

std::vector<TunnelSettings> read_tunnels(const Json& list, const Address& own) {
    if (!list.is_array() || list.size() > limits::tunnels)
        throw std::invalid_argument("expected a list of at most " + std::to_string(limits::tunnels));
    std::vector<TunnelSettings> tunnels;
    std::set<std::string> names;
    for (const Json& entry : list) {
        try {
            tunnels.push_back(read_tunnel(entry, own));
        } catch (const std::exception& error) {
            throw std::runtime_error("number " + std::to_string(tunnels.size() + 1) + ": " + error.what());
        }
        if (!names.insert(tunnels.back().name).second)
            throw std::invalid_argument("two are named " + tunnels.back().name);
    }
    return tunnels;
}

}  // namespace

Configuration read_configuration(const std::filesystem::path& file) try {
    std::ifstream stream(file);
    if (!stream) throw std::system_error(errno, std::generic_category(), "cannot be read");
    const Json root = Json::parse(stream);
    field(root, "version", [](const Json& value) {
        if (value != format_version) throw std::invalid_argument("expected 1; the file is for another release");
    });
    const auto path = [&](const Json& value) { return (file.parent_path() / value.get<std::string>()).string(); };

    Configuration configuration;
    configuration.router_socket = field(root, "router_socket", path);
    configuration.bridge_socket = field(root, "bridge_socket", path);
    configuration.control_socket = field(root, "control_socket", path);
    configuration.bridge = field(root, "bridge", [](const Json& value) {
        if (text(value).find_first_of(" \\") != std::string::npos)
            throw std::invalid_argument("expected an element's name");
        return text(value);
    });
    Settings& settings = configuration.settings;
    settings.address = field(root, "address", address);
    settings.mtu = field(root, "mtu", [&](const Json& value) {
        return host::parse_number(value.dump(),
                                  settings.address.version == 4 ? limits::min_ipv4_mtu : limits::min_ipv6_mtu,
                                  limits::packet_size);
    });
    settings.tunnels =
        field(root, "tunnels", [&](const Json& list) { return read_tunnels(list, settings.address); });
    return configuration;
} catch (const std::exception& error) {
    throw std::runtime_error(file.string() + ": " + error.what());
}

}  // namespace egw::agent
