#include "io/tenant.hh"

#include <spdlog/spdlog.h>

#include <asio/post.hpp>

#include "host/text.hh"
#include "io/kernel_route.hh"
#include "io/status.hh"

namespace egw::agent {
namespace {

using Json = nlohmann::json;
using Level = LogMessage::Level;

constexpr Duration between_attachments = 200ms;
constexpr size_t messages_at_once = 8;
constexpr size_t writes_in_a_round_trip = 48;

Instant now() {
    return {std::chrono::steady_clock::now(), static_cast<uint64_t>(std::time(nullptr))};
}

bool by_handler(const Action& action) {
    return std::holds_alternative<Install>(action) || std::holds_alternative<Expire>(action) ||
           std::holds_alternative<SaCommand>(action);
}

bool lost(const std::exception& error) {
    const auto* refusal = dynamic_cast<const host::Refusal*>(&error);
    return refusal != nullptr && refusal->status == Status::enclave_failed;
}

// The tenant that a hello is from. The enclave would pin any.
std::optional<PublicKey> claimed_tenant(Bytes message) try {
    Reader reader(message);
    auto step = reader.get<MessageType>();
    if (step == MessageType::with_target) {
        reader.get<Report>();
        step = reader.get<MessageType>();
    }
    if (step != MessageType::hello || reader.get<uint16_t>() != channel_version) return std::nullopt;
    return reader.get<Claims>().tenant;
} catch (const Malformed&) {
    return std::nullopt;
}

}  // namespace

Tenant::Tenant(asio::io_context& loop, std::string name, TenantConfiguration configured,
               host::EnclaveOptions options, TenantSettings settings, GatewayRole role)
    : loop_(loop),
      name_(std::move(name)),
      configuration_(std::move(configured)),
      options_(std::move(options)),
      settings_(std::move(settings)),
      role_(role),
      disconnected_(std::filesystem::path(configuration_.router_socket).replace_filename(name_ + ".disconnected")) {
    load_enclave();
}

void Tenant::load_enclave() {
    options_.large = configuration_.large || settings_.tunnels.size() > limits::usual_tunnels;
    auto enclave = std::make_unique<host::IkeEnclave>(options_);
    const std::optional<uint32_t> mark = configuration_.settings.socket_mark;
    agent_ = std::make_unique<Agent>(*enclave, configuration_.settings, std::random_device()(),
                                     mark ? std::bind_front(find_kernel_route, *mark) : FindRoute(), role_);
    agent_->log_messages(spdlog::should_log(spdlog::level::debug));
    enclave_ = std::move(enclave);
    if (!settings_.tunnels.empty()) configure();
    log(Level::info, std::string("EnclaveIKE: backend ") + name_of(options_.backend) + ", " +
                         host::describe(enclave_->protection()));
}

std::vector<Action> Tenant::configure() {
    disconnected_.mark(settings_.tunnels);
    return agent_->configure(now(), settings_);
}

template <typename Work>
auto Tenant::with_enclave(Work work) try {
    return work();
} catch (const host::Refusal& refusal) {
    if (!lost(refusal)) throw;
    log(Level::warning, "EnclaveIKE is lost; starting an empty one, to be provisioned");
    router_ = nullptr;
    provisioned_ = attached_once_ = false;
    attach_at_ = never;
    load_enclave();
    throw;
}

// A callback for the loop, which may run after this tenant has gone. What goes wrong in it is this tenant's alone.
template <typename Work>
auto Tenant::later(Work work) {
    return [this, alive = weak_from_this(), work] {
        const std::shared_ptr<Tenant> self = alive.lock();
        if (!self) return;
        try {
            with_enclave(work);
        } catch (const std::exception& error) {
            if (!lost(error)) detach(error.what());
        }
        schedule();
    };
}

Buffer Tenant::provision(Bytes message, std::optional<TenantSettings> settings) {
    if (const std::optional<PublicKey> key = claimed_tenant(message);
        key && configuration_.key && key != configuration_.key)
        throw host::Refusal(Status::wrong_tenant);
    Buffer reply = with_enclave([&] { return enclave_->provision(message); });
    if (message_type(message) == MessageType::dry_run) {
        dry_run_ = {copy_of(message.from(1)), std::move(settings)};
    } else if (message_type(message) == MessageType::record || message_type(message) == MessageType::restore) {
        DryRun last = std::exchange(dry_run_, {});
        if (!settings && same(message, last.record)) settings = std::move(last.settings);
        if (settings) settings_ = std::move(*settings);
        provisioned_ = settings_are_new_ = true;
        later([this] { attach(); })();
    }
    return reply;
}

Buffer Tenant::signed_status(const Digest& nonce, bool with_tunnels) {
    Buffer status = with_enclave([&] {
        Buffer reply;
        with_router([&](Router& router) { reply = router.ask_enclave(enclave_->status({nonce})); });
        return enclave_->status({nonce, with_tunnels, Bytes(reply)});
    });
    schedule();
    return status;
}

void Tenant::rekey(const std::string& tunnel, bool ike_sa) {
    with_enclave([&] { perform(agent_->rekey(now(), tunnel, ike_sa)); });
    schedule();
}

void Tenant::connect(const std::string& tunnel, bool wanted) {
    if (router_ == nullptr) throw std::invalid_argument("the agent has not reached the router");
    disconnected_.set(agent_->named(tunnel).settings().name, !wanted);
    with_enclave([&] { perform(agent_->connect(now(), tunnel, wanted)); });
    schedule();
}

std::vector<std::string> Tenant::down_tunnels() const {
    std::vector<std::string> names;
    for (const Tunnel& tunnel : agent_->tunnels()) {
        if (!tunnel.working()) names.push_back(tunnel.settings().name);
    }
    return names;
}

void Tenant::probe(const std::string& tunnel) {
    with_enclave([&] { perform(agent_->probe(now(), tunnel)); });
    schedule();
}

Json Tenant::trace(const std::string& tunnel, uint64_t from) {
    const Time time = now().steady;
    const Traces::Trace& trace = agent_->trace(time, tunnel);
    Json lines = Json::array();
    for (uint64_t number = trace.first; const auto& [when, text] : trace.lines) {
        if (number++ >= from)
            lines.push_back({{"age", std::chrono::duration<double>(time - when).count()}, {"text", text}});
    }
    return {{"lines", lines}, {"next", trace.first + trace.lines.size()}};
}

void Tenant::check_addresses() {
    if (attached_once_) later([this] { perform(agent_->check_addresses(now())); })();
}

void Tenant::change_role(GatewayRole role, const KnownPeers& known_peers) {
    const bool could_call = may_begin_sas(std::exchange(role_, role));
    if (could_call != may_begin_sas(role)) peers_to_call_ = host::only_if(!could_call, known_peers);
    later([&] {
        // The peers first, so that no tunnel has started towards its usual port.
        call_peers();
        perform(agent_->change_role(now(), role));
    })();
}

void Tenant::call_peers() {
    if (!attached_once_) return;
    if (const auto peers = std::exchange(peers_to_call_, {})) perform(agent_->call_peers(now(), *peers));
}

void Tenant::write_peers(host::JsonWriter& json) const {
    agent::write_peers(json, *agent_);
}

void Tenant::check_quotas(const TenantConfiguration& configured) const {
    if (provisioned_ && settings_.tunnels.size() > configured.most_tunnels)
        throw std::invalid_argument("max_tunnels: tenant " + name_ + " has " +
                                    std::to_string(settings_.tunnels.size()) + " tunnels now");
    if (const size_t count = agent_->clients().all().size(); count > configured.settings.most_clients)
        throw std::invalid_argument("max_clients: tenant " + name_ + " has " + std::to_string(count) +
                                    " clients now");
}

void Tenant::reconfigure(const TenantConfiguration& configured) {
    const TenantConfiguration before = std::exchange(configuration_, configured);
    agent_->set_most_clients(configured.settings.most_clients);
    if ((before.bridge == configured.bridge && before.bridge_socket == configured.bridge_socket) || !provisioned_)
        return;
    router_ = nullptr;
    later([this] { attach(); })();
}

void Tenant::write_status(host::JsonWriter& json, const std::optional<std::string>& only_tunnel) {
    uint64_t peak_heap = 0;
    later([&] { peak_heap = enclave_->peak_heap(); })();
    agent::write_status(json, *agent_, now().steady, only_tunnel);
    json.member("backend", name_of(options_.backend));
    json.member("protection", host::describe(enclave_->protection()));
    json.member("protection_code", host::code_of(enclave_->protection()));
    json.member("role", gateway_role_names[static_cast<size_t>(role_)]);
    json.member("provisioned", provisioned_);
    json.member("bridge", configuration_.bridge);
    json.member("attached", router_ != nullptr);
    json.member("router_error", host::only_if(!router_error_.empty(), router_error_));
    json.member("chains", host::JsonObject([&] { agent::write_status(json, chains_); }));
    json.member("ecalls", enclave_->ecalls());
    json.member("peak_heap", peak_heap);
}

// Also how it recovers from a handler's refusal: pairing again and comparing SAs mends any difference.
void Tenant::attach() {
    const bool commands_lost = router_ == nullptr || attach_at_ != never;  // else it pairs only for a new policy
    attach_at_ = never;
    std::optional<std::vector<InstalledChild>> installed;
    try {
        const bool fresh = router_ == nullptr;
        if (fresh) router_ = std::make_unique<Router>(loop_, configuration_);
        installed = router_->pair(*enclave_);
        if (fresh) {
            log(Level::info, "paired with EnclaveESP");
            router_->when_readable(later([this] { read_router(); }));
        }
    } catch (const std::exception& error) {
        if (lost(error)) throw;
        detach(error.what());
    }
    std::vector<Action> actions;
    if (std::exchange(settings_are_new_, false)) actions = configure();
    if (installed) {
        router_error_.clear();
        attached_once_ = true;
        chains_.attach(*enclave_, settings_, *installed);
        std::ranges::move(agent_->attach(now(), *installed, commands_lost), std::back_inserter(actions));
    }
    perform(actions);
    call_peers();
    maintain_chains();
}

void Tenant::maintain_chains() {
    with_router([&](Router& router) {
        while (const RouterRequest* request = chains_.next(now().steady)) {
            try {
                chains_.on_reply(std::visit([&](const auto& one) { return router.serve(one); }, *request));
            } catch (const HandlerError& error) {
                if (!chains_.on_refusal(host::printable(text_bytes(std::string(error.what()))))) throw;
            }
        }
    });
    for (const LogMessage& message : chains_.take_messages()) log(message.level, message.text);
}

void Tenant::detach(const std::string& why) {
    if (std::exchange(router_error_, why) != why)
        log(Level::warning, "waiting for the router: " + host::printable(text_bytes(why)));
    router_ = nullptr;
    if (provisioned_) attach_at_ = now().steady + between_attachments;
}

// The messages that are read at once share one round trip to the handlers.
void Tenant::read_router() {
    std::vector<Action> actions;
    const auto add = [&](std::vector<Action> more) { std::ranges::move(more, std::back_inserter(actions)); };
    for (size_t count = 0; router_ != nullptr && count < messages_at_once; ++count) {
        std::optional<host::BridgeMessage> message;
        try {
            message = router_->receive();
        } catch (const std::runtime_error& error) {
            detach(error.what());
        }
        if (!message) break;
        if (message->datagram) add(agent_->receive(now(), *message->datagram));
        if (message->event) add(agent_->handle(now(), *message->event));
        if (message->event && message->event->kind == SaEvent::Kind::enclave_lost) attach_at_ = now().steady;
        if (message->event && message->event->kind == SaEvent::Kind::stage_unlinked) chains_.check_soon();
    }
    std::stable_partition(actions.begin(), actions.end(), by_handler);
    perform(actions);
    if (router_ != nullptr) router_->when_readable(later([this] { read_router(); }));
}

template <typename Work>
void Tenant::with_router(Work work) try {
    if (router_ != nullptr) work(*router_);
} catch (const host::Refusal&) {
    throw;
} catch (const HandlerError& error) {
    if (refusals_.allow(now().steady))
        log(Level::warning, "the router refused: " + host::printable(text_bytes(std::string(error.what()))));
    attach_at_ = std::min(attach_at_, now().steady + between_attachments);
} catch (const std::runtime_error& error) {
    detach(error.what());
}

// What goes by the bridge's socket must not overtake the handlers before it.
void Tenant::perform(const std::vector<Action>& actions) {
    const auto perform_one = [this]<typename Kind>(const Kind& action) {
        if constexpr (std::is_same_v<Kind, LogMessage>) {
            log(action.level, action.text);
        } else {
            with_router([&](Router& router) { router.perform(action); });
        }
    };
    for (const Action& action : actions) {
        with_router([&](Router& router) {
            if (!by_handler(action) || router.unfinished() >= writes_in_a_round_trip) router.finish();
        });
        std::visit(perform_one, action);
    }
    with_router([](Router& router) { router.finish(); });
}

void Tenant::advance() {
    armed_for_ = never;
    if (attach_at_ <= now().steady) attach();
    if (attached_once_) perform(agent_->advance(now()));
    maintain_chains();
}

// The timer is moved only forward in urgency: one that goes off early finds nothing to do.
void Tenant::schedule() {
    const Time exit_at = stopping() ? std::min(exit_by_, agent_->last_progress() + timing::last_delete) : never;
    if (stopping() && (agent_->idle() || router_ == nullptr || exit_at <= now().steady)) {
        if (stopped_) asio::post(loop_, std::exchange(stopped_, {}));
        return;
    }
    const Time due = std::min({attach_at_, exit_at, router_ != nullptr ? chains_.deadline() : never,
                               attached_once_ ? agent_->deadline() : never});
    if (due >= armed_for_) return;
    armed_for_ = due;
    timer_.expires_at(due);
    timer_.async_wait([wake = later([this] { advance(); })](std::error_code cancelled) {
        if (!cancelled) wake();
    });
}

void Tenant::stop(std::function<void()> stopped) {
    stopped_ = std::move(stopped);
    exit_by_ = now().steady + timing::longest_stop;
    later([this] { perform(agent_->stop(now())); })();
}

void Tenant::log(Level level, const std::string& text) const {
    spdlog::log(level == Level::warning ? spdlog::level::warn
                : level == Level::info  ? spdlog::level::info
                                        : spdlog::level::debug,
                "{}{}", name_.empty() ? "" : name_ + ": ", text);
}

}  // namespace egw::agent
