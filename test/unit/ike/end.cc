#include "end.hh"

namespace egw::test {
namespace {

ike::Identity name(int number) {
    return {2, copy_of(text_bytes("gateway" + std::to_string(number) + ".example"))};
}

}  // namespace

Plan::Plan(int number) : address(host::parse_address("192.0.2." + std::to_string(number))) {
    const int other = 3 - number;
    rules.name = settings.name = "tunnel";
    rules.peer = settings.peer = host::parse_address("192.0.2." + std::to_string(other));
    rules.esp = 1;
    rules.local_id = name(number);
    rules.remote_id = name(other);
    rules.rekey_bytes = rules.rekey_packets = rules.byte_limit = ~uint64_t{0};
    subnets(("10." + std::to_string(number) + ".0.0/16").c_str(),
            ("10." + std::to_string(other) + ".0.0/16").c_str());
    ike("aes256gcm16-prfsha256-x25519").esp("aes256gcm16-noesn");
    start(number == 1 ? agent::Start::always : agent::Start::respond);
}

Plan& Plan::subnets(const char* local, const char* remote) {
    rules.local = settings.local = host::parse_selectors(local);
    rules.remote = settings.remote = host::parse_selectors(remote);
    return *this;
}

Plan& Plan::ike(const char* spelling) {
    settings.ike = spelling;
    return *this;
}

Plan& Plan::esp(const char* spelling) {
    settings.esp = spelling;
    return *this;
}

Plan& Plan::start(agent::Start when) {
    settings.start = when;
    return *this;
}

Plan& Plan::protect(Action action, int endpoints) {
    paths = {{}, {{0, settings.action = action, {}, {}}}};
    settings.endpoints.clear();
    for (int i = 0; i < endpoints; ++i) {
        const std::string site = std::to_string(address.high >> 32 & 0xff);
        paths.endpoints.push_back(
            {"vm" + std::to_string(i + 1), host::parse_address("10." + site + ".0." + std::to_string(11 + i))});
        paths.tunnels[0].endpoints.push_back(i);
        settings.endpoints.push_back(paths.endpoints.back().name);
    }
    return *this;
}

Plan& Plan::also(const std::string& name, const char* local, const char* remote, agent::Start when) {
    auto& [its_rules, its_settings] = others.emplace_back(rules, settings);
    its_rules.name = its_settings.name = name;
    for (ike::Identity* identity : {&its_rules.local_id, &its_rules.remote_id})
        identity->data = join(text_bytes(name), identity->data);
    its_rules.local = its_settings.local = host::parse_selectors(local);
    its_rules.remote = its_settings.remote = host::parse_selectors(remote);
    its_settings.start = when;
    its_settings.action = Action::terminate;
    its_settings.endpoints.clear();
    return *this;
}

Plan& Plan::backup() {
    also("backup", host::to_text(rules.local).c_str(), host::to_text(rules.remote).c_str(), settings.start);
    others.back().second.backup_for = settings.name;
    if (!paths.tunnels.empty())
        paths.tunnels.emplace_back(ike::TunnelEndpointRules(paths.tunnels.front())).tunnel = others.size();
    return *this;
}

ike::TunnelSection Plan::policy() const {
    ike::TunnelSection all{{proposals(settings.ike), proposals(settings.esp)}, authorities, {rules}};
    for (const auto& other : others) all.tunnels.push_back(other.first);
    return all;
}

agent::TenantSettings Plan::tenant_settings() const {
    agent::TenantSettings all{{settings}};
    for (const auto& other : others) all.tunnels.push_back(other.second);
    for (const ike::EndpointRules& one : paths.endpoints) all.endpoints.push_back({one.name, one.address});
    return all;
}

void pair(host::IkeEnclave& ike, host::EspEnclave& esp) {
    const ike::Pairing pairing = ike.pair(esp.process_channel_message(ike.hello()));
    esp.process_channel_message(pairing.proof);
    esp.process_channel_message(pairing.keep_list);
}

Buffer Vm::answer(Bytes message) try {
    return esp->process_channel_message(message);
} catch (const host::Refusal& refusal) {
    return encode(MessageType::refusal, refusal.status, decode<std::array<uint8_t, 16>>(message.last(16)));
}

End::End(Plan its) : plan(std::move(its)), esp(std::make_unique<Gateway>()) {
    tenant.feature_sections = plan.feature_sections;
    tenant.ppk = plan.ppk;
    if (!plan.ppk.empty()) tenant.authentication = {{0, false, 1, copy_of(text_bytes(plan.ppk_id))}};
    if (!plan.shared_key.empty()) tenant.shared_key = plan.shared_key;
    lose_agent();
    for (const ike::EndpointRules& endpoint : plan.paths.endpoints) restart(endpoint.name);
}

void End::restart(const std::string& vm) {
    vms[vm] = {};
    tenant.certify(*vms[vm].esp, vm);
}

void End::renew_agent(uint32_t seed) {
    const Address inside = host::parse_address("10." + std::to_string(plan.address.high >> 32 & 0xff) + ".0.1");
    agent::Settings settings{{plan.address}, 1500, inside, plan.inside_mtu};
    settings.in_pair = plan.in_pair;
    agent = std::make_unique<agent::Agent>(*ike, settings, seed);
    agent->log_messages(logs_messages);
    agent->configure({}, plan.tenant_settings());
}

void End::lose_agent() {
    ike = std::make_unique<host::IkeEnclave>(options());
    tenant.paths = plan.paths;
    tenant.route_based = plan.route_based;
    tenant.provision(*ike, plan.policy());
    pair(*ike, *esp);
    renew_agent(plan.address.high >> 32);
}

std::vector<agent::Action> End::update(agent::Instant now) {
    ++tenant.manifest.serial;
    tenant.paths = plan.paths;
    tenant.route_based = plan.route_based;
    tenant.provision(*ike, plan.policy());
    pair(*ike, *esp);
    const std::vector<agent::InstalledChild> kept = installed_children();
    std::vector<agent::Action> actions = agent->configure(now, plan.tenant_settings());
    std::ranges::move(agent->attach(now, kept), std::back_inserter(actions));
    std::ranges::stable_sort(actions, agent::goes_before);
    return actions;
}

void End::lose_router() {
    esp = std::make_unique<Gateway>();
    pair(*ike, *esp);
}

std::vector<agent::InstalledChild> End::installed_children() {
    std::vector<agent::InstalledChild> children;
    for (const SaReport& sa : esp->report()) {
        if (sa.parameters.direction == Direction::in)
            children.push_back({sa.child, sa.parameters.remote, sa.parameters.action});
    }
    return children;
}

std::vector<agent::Child> End::children() const {
    std::vector<agent::Child> all;
    for (const agent::Session& session : tunnel().sessions())
        std::ranges::copy(session.children().all(), std::back_inserter(all));
    return all;
}

std::vector<agent::Datagram> End::perform(const std::vector<agent::Action>& actions) {
    std::vector<agent::Datagram> datagrams;
    for (const agent::Action& action : actions) {
        EXPECT_TRUE(datagrams.empty() || std::holds_alternative<agent::Datagram>(action));
        if (const auto* hold = std::get_if<agent::Hold>(&action)) holds += hold->hold ? 1 : -1;
        if (const auto* datagram = std::get_if<agent::Datagram>(&action)) datagrams.push_back(*datagram);
        try {
            if (const auto* install = std::get_if<agent::Install>(&action))
                esp->process_channel_message(install->delivery);
        } catch (const host::Refusal& refusal) {
            if (!mistrusts_peer || refusal.status != Status::duplicate_sa) throw;
            refused = true;
        }
        if (const auto* dispatch = std::get_if<agent::EndpointDatagram>(&action)) {
            const auto& [path, message] = dispatch->datagram;
            const auto endpoint =
                std::ranges::find(plan.paths.endpoints, path.remote, &ike::EndpointRules::address);
            Vm& vm = vms[endpoint->name];
            vm.heard.push_back(message);
            if (vm.reachable) from_vms.push_back({path, vm.answer(message)});
        }
        if (const auto* note = std::get_if<agent::LogMessage>(&action)) log += note->text + "\n";
        if (const auto* command = std::get_if<SaCommand>(&action)) {
            const bool deletes =
                command->what == SaCommandType::remove || command->what == SaCommandType::stop_sending;
            const Status status = esp->control_sa(*command);
            EXPECT_TRUE(status == Status::ok || ((deletes || refused) && status == Status::no_such_sa)) << log;
        }
    }
    return datagrams;
}

}  // namespace egw::test
