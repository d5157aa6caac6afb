#include "io/daemon.hh"

#include "host/text.hh"

namespace egw::agent {

using Json = nlohmann::json;

Daemon::Daemon(std::filesystem::path file, const Configuration& configuration, host::EnclaveOptions options)
    : file_(std::move(file)),
      options_(std::move(options)),
      control_(loop_, configuration.control_socket, [this](const Json& request) { return answer(request); }) {
    add_tenants(configuration);
    signals_.async_wait([this](std::error_code /*error*/, int /*signal*/) { stop(); });
}

void Daemon::add_tenants(const Configuration& configuration) {
    for (const auto& [name, place] : configuration.tenants) {
        if (tenants_.contains(name)) continue;
        host::EnclaveOptions options = options_;
        options.large = place.large;
        tenants_.emplace(name, std::make_shared<Tenant>(loop_, name, place, options, configuration.first_settings));
    }
}

void Daemon::reload() {
    const Configuration configuration = read_configuration(file_);
    for (const auto& [name, place] : configuration.tenants) {
        const auto old = tenants_.find(name);
        if (!stopping_ && old == tenants_.end()) continue;
        const auto with_this_bridge = [&, &now = place](Place before) {
            std::tie(before.bridge, before.bridge_socket, before.large) =
                std::tie(now.bridge, now.bridge_socket, now.large);
            return before;
        };
        if (stopping_ || old->second->stopping() || with_this_bridge(old->second->place()) != place)
            throw std::invalid_argument(
                "a tenant can be changed only by removing it, and adding it once it has gone");
    }
    add_tenants(configuration);
    for (const auto& [name, tenant] : tenants_) {
        const auto kept = configuration.tenants.find(name);
        kept != configuration.tenants.end() ? tenant->follow_bridge(kept->second) : remove(name);
    }
}

void Daemon::remove(const std::string& name) {
    Tenant& tenant = *tenants_.at(name);
    if (tenant.stopping()) return;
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

Json Daemon::answer(const Json& request) {
    const std::string command = request.value("command", "");
    Json reply = Json::object();
    if (command == "status") {
        std::optional<std::string> only;
        if (request.contains("tunnel")) only = request.at("tunnel").get<std::string>();
        if (tenants_.contains("")) return tenants_.at("")->status(only);
        if (request.contains("tenant")) return tenant_for(request).status(only);
        reply = {{"backend", name_of(options_.backend)}, {"tenants", Json::object()}};
        for (const auto& [name, tenant] : tenants_) reply["tenants"][name] = tenant->status(only);
    } else if (command == "tenants") {
        for (const auto& [name, tenant] : tenants_) reply[name] = {{"provisioned", tenant->provisioned()}};
    } else if (command == "rekey") {
        const bool ike_sa = host::parse_choice(request.value("sa", "child"), std::array{"child", "ike"}) == 1;
        tenant_for(request).rekey(request.value("tunnel", ""), ike_sa);
    } else if (command == "connect" || command == "disconnect") {
        tenant_for(request).connect(request.value("tunnel", ""), command == "connect");
    } else if (command == "provision") {
        Tenant& tenant = tenant_for(request);
        std::optional<TenantSettings> settings;
        if (request.contains("settings")) settings = read_tenant_settings(request.at("settings"), tenant.place());
        reply["message"] =
            host::to_hex(tenant.provision(host::parse_hex(request.value("message", "")), std::move(settings)));
    } else if (command == "destroy") {
        tenant_for(request).destroy_enclave();
    } else if (command == "reload") {
        reload();
    } else {
        throw std::invalid_argument(
            "command: expected status, tenants, connect, disconnect, rekey, provision, destroy or reload");
    }
    return reply;
}

}  // namespace egw::agent
