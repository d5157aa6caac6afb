#include "io/daemon.hh"

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::agent {

using Json = nlohmann::json;

Daemon::Daemon(std::filesystem::path file, const Configuration& configuration, host::EnclaveOptions options,
               GatewayRole role)
    : file_(std::move(file)),
      options_(std::move(options)),
      role_(role),
      control_(loop_, configuration.control_socket, [this](const Json& request) { return answer(request); }) {
    prepare(configuration);
    tenants_ = std::exchange(prepared_, {});
    signals_.async_wait([this](std::error_code /*error*/, int /*signal*/) { stop(); });
}

// All of a reload that can be refused. New tenants' enclaves are loaded, and wait for it.
void Daemon::prepare(const Configuration& configuration) {
    if (stopping_) throw std::invalid_argument("the agent is stopping");
    Tenants prepared;
    for (const auto& [name, configured] : configuration.tenants) {
        const auto old = tenants_.find(name);
        if (old != tenants_.end() && !old->second->stopping() &&
            old->second->configured().keeps_enclave(configured)) {
            old->second->check_quotas(configured);
        } else {
            prepared[name] =
                std::make_shared<Tenant>(loop_, name, configured, options_, configuration.first_settings, role_);
        }
    }
    prepared_ = std::move(prepared);
}

// Those that are prepared and not named stay so, since a tenant is replaced in two reloads.
void Daemon::reload(const Configuration& configuration) {
    if (stopping_) throw std::invalid_argument("the agent is stopping");
    Tenants added;
    for (const auto& [name, configured] : configuration.tenants) {
        const auto old = tenants_.find(name);
        const auto spare = prepared_.find(name);
        if (old == tenants_.end()) {
            const bool fits = spare != prepared_.end() && spare->second->configured().keeps_enclave(configured);
            added[name] = fits ? spare->second
                               : std::make_shared<Tenant>(loop_, name, configured, options_,
                                                          configuration.first_settings, role_);
        } else if (old->second->stopping() || !old->second->configured().keeps_enclave(configured)) {
            throw std::invalid_argument(
                "a tenant's key and addresses can be changed only by removing it, and adding it once it has gone");
        }
    }
    std::erase_if(prepared_, [&](const auto& spare) { return added.contains(spare.first); });
    for (const auto& [name, tenant] : added) {
        tenant->forget_disconnected();
        tenant->change_role(role_, {});
    }
    tenants_.merge(added);
    for (const auto& [name, tenant] : tenants_) {
        const auto kept = configuration.tenants.find(name);
        kept != configuration.tenants.end() ? tenant->reconfigure(kept->second) : remove(name);
    }
}

void Daemon::remove(const std::string& name) {
    Tenant& tenant = *tenants_.at(name);
    if (tenant.stopping()) return;
    if (!stopping_) tenant.forget_disconnected();
    tenant.stop([this, name] {
        tenants_.erase(name);
        if (stopping_ && tenants_.empty()) loop_.stop();
    });
}

void Daemon::stop() {
    stopping_ = true;
    if (tenants_.empty()) loop_.stop();
    for (const auto& [name, tenant] : tenants_) remove(name);
}

Tenant& Daemon::tenant_for(const Json& request) {
    const bool named = request.contains("tenant");
    const auto found = named                  ? tenants_.find(request.at("tenant"))
                       : tenants_.size() == 1 ? tenants_.begin()
                                              : tenants_.end();
    if (found == tenants_.end() || found->second->stopping())
        throw std::invalid_argument(named ? "there is no such tenant"
                                          : "tenant: it is needed, unless there is just one");
    return *found->second;
}

std::string Daemon::status(const Json& request) {
    std::optional<std::string> only;
    if (request.contains("tunnel")) only = request.at("tunnel").get<std::string>();
    host::JsonWriter json;
    const auto status_of = [&](Tenant& tenant) {
        return host::JsonObject([&json, &only, &tenant] { tenant.write_status(json, only); });
    };
    if (tenants_.contains("")) return json.item(status_of(*tenants_.at(""))).finish();
    if (request.contains("tenant")) return json.item(status_of(tenant_for(request))).finish();
    const auto tenants = [&] {
        for (const auto& [name, tenant] : tenants_) json.member(name, status_of(*tenant));
    };
    json.item(host::JsonObject([&] {
        json.member("backend", name_of(options_.backend));
        json.member("tenants", host::JsonObject(tenants));
    }));
    return json.finish();
}

std::string Daemon::peers() const {
    host::JsonWriter json;
    json.item(host::JsonObject([&] {
        for (const auto& entry : tenants_)
            json.member(entry.first, host::JsonObject([&] { entry.second->write_peers(json); }));
    }));
    return json.finish();
}

// All is read before anything changes.
void Daemon::change_role(const Json& request) {
    const auto role = static_cast<GatewayRole>(host::parse_choice(request.value("role", ""), gateway_role_names));
    const Json given = Json::parse(request.value("peers", "{}"));
    std::map<std::string, KnownPeers> known;
    for (const auto& [tenant, tunnels] : given.items()) {
        for (const auto& [name, peer] : tunnels.items())
            known[tenant][name] = {host::parse_address(peer.at(0).get<std::string>()), peer.at(1).get<uint16_t>()};
    }
    role_ = role;
    for (const auto& [name, tenant] : tenants_) tenant->change_role(role, known[name]);
}

std::string Daemon::answer(const Json& request) {
    const std::string command = request.value("command", "");
    if (command == "status") return status(request);
    if (command == "peers") return peers();
    Json reply = Json::object();
    if (command == "tenants") {
        for (const auto& [name, tenant] : tenants_)
            reply[name] = {{"provisioned", tenant->provisioned()},
                           {"attached", tenant->attached()},
                           {"router_error", tenant->router_error()}};
    } else if (command == "role") {
        if (request.contains("role")) change_role(request);
        reply["role"] = gateway_role_names[static_cast<size_t>(role_)];
    } else if (command == "down") {
        reply["tunnels"] = tenant_for(request).down_tunnels();
    } else if (command == "probe") {
        tenant_for(request).probe(request.value("tunnel", ""));
    } else if (command == "trace") {
        const uint64_t from = host::parse_number(request.value("from", "0"), 0, UINT64_MAX);
        reply = tenant_for(request).trace(request.value("tunnel", ""), from);
    } else if (command == "check_addresses") {
        for (const auto& [name, tenant] : tenants_) tenant->check_addresses();
    } else if (command == "rekey") {
        const bool ike_sa = host::parse_choice(request.value("sa", "child"), std::array{"child", "ike"}) == 1;
        tenant_for(request).rekey(request.value("tunnel", ""), ike_sa);
    } else if (command == "connect" || command == "disconnect") {
        tenant_for(request).connect(request.value("tunnel", ""), command == "connect");
    } else if (command == "provision") {
        Tenant& tenant = tenant_for(request);
        std::optional<TenantSettings> settings;
        if (request.contains("settings"))
            settings = read_tenant_settings(request.at("settings"), tenant.configured());
        reply["message"] =
            host::to_hex(tenant.provision(host::parse_hex(request.value("message", "")), std::move(settings)));
    } else if (command == "signed_status") {
        const Buffer nonce = host::parse_hex(request.value("nonce", ""));
        if (nonce.size() != sizeof(Digest)) throw std::invalid_argument("nonce: expected 32 bytes, in hex");
        reply["message"] = host::to_hex(
            tenant_for(request).signed_status(decode<Digest>(nonce), request.value("tunnels", "") == "yes"));
    } else if (command == "destroy") {
        tenant_for(request).destroy_enclave();
    } else if (command == "prepare" || command == "reload") {
        std::optional<std::string> json;
        if (request.contains("settings")) json = request.at("settings").get<std::string>();
        const Configuration configuration = read_configuration(file_, json);
        command == "prepare" ? prepare(configuration) : reload(configuration);
    } else {
        throw std::invalid_argument(
            "command: expected status, tenants, peers, role, down, connect, disconnect, probe, trace, "
            "check_addresses, "
            "rekey, provision, signed_status, destroy, prepare or reload");
    }
    return to_line(reply);
}

}  // namespace egw::agent
