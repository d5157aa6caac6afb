#include "io/daemon.hh"

#include <spdlog/spdlog.h>

#include "host/text.hh"
#include "io/status.hh"
#include "wire/channel.hh"

namespace egw::agent {
namespace {

using Json = nlohmann::json;

constexpr Duration between_attachments = 200ms;
constexpr size_t messages_in_a_turn = 8;
constexpr size_t writes_in_a_round_trip = 32;

Instant now() {
    return {std::chrono::steady_clock::now(), static_cast<uint64_t>(std::time(nullptr))};
}

bool by_handler(const Action& action) {
    return std::holds_alternative<Install>(action) || std::holds_alternative<Steer>(action);
}

void log(const Note& note) {
    spdlog::log(note.level == Note::Level::warning ? spdlog::level::warn : spdlog::level::info, "{}", note.text);
}

}  // namespace

Daemon::Daemon(Configuration configuration, host::EnclaveOptions options)
    : configuration_(std::move(configuration)),
      enclave_(std::move(options)),
      agent_(enclave_, std::move(configuration_.settings), std::random_device()()),
      control_(loop_, configuration_.control_socket, [this](const Json& request) { return answer(request); }) {
    spdlog::info("EnclaveIKE: backend {}, {}", name_of(enclave_.enclave().options().backend),
                 host::describe(enclave_.protection()));
    signals_.async_wait([this](std::error_code /*error*/, int /*signal*/) { stop(); });
}

Json Daemon::answer(const Json& request) {
    const std::string command = request.value("command", "");
    if (command == "status") return status();
    if (command == "rekey") {
        const bool ike_sa = host::parse_choice(request.value("sa", "child"), std::array{"child", "ike"}) == 1;
        perform(agent_.rekey(now(), request.value("tunnel", ""), ike_sa));
        schedule();
        return Json::object();
    }
    if (command != "provision") throw std::invalid_argument("command: expected status, rekey or provision");
    const Buffer message = host::parse_hex(request.value("message", ""));
    const Buffer reply = enclave_.provision(message);
    if (static_cast<Step>(message.front()) == Step::record) {
        provisioned_ = true;
        attach_at_ = now().steady;
        schedule();
    }
    return {{"message", host::to_hex(reply)}};
}

Json Daemon::status() {
    Json tunnels = Json::object();
    for (const Tunnel& tunnel : agent_.tunnels()) tunnels[tunnel.settings().name] = status_of(tunnel, now().steady);
    return {{"backend", name_of(enclave_.enclave().options().backend)},
            {"protection", host::describe(enclave_.protection())},
            {"provisioned", provisioned_},
            {"attached", router_ != nullptr},
            {"router_error", last_trouble_.empty() ? Json() : Json(last_trouble_)},
            {"ecalls", enclave_.ecalls()},
            {"peak_heap", enclave_.peak_heap()},
            {"half_open", agent_.gate().size()},
            {"cookies_sent", agent_.gate().cookies_sent()},
            {"tunnels", tunnels}};
}

// Also how it recovers from a handler's refusal: pairing again and comparing SAs mends any difference.
void Daemon::attach() {
    attach_at_ = never;
    std::vector<HeldChild> held;
    try {
        const bool fresh = router_ == nullptr;
        if (fresh) router_ = std::make_unique<Router>(loop_, configuration_);
        held = router_->pair(enclave_);
        if (fresh) {
            spdlog::info("paired with EnclaveESP");
            router_->when_readable([this] { read_router(); });
        }
    } catch (const std::exception& error) {
        return detach(error.what());
    }
    last_trouble_.clear();
    attached_once_ = true;
    perform(agent_.attach(now(), held));
}

void Daemon::detach(const std::string& why) {
    if (std::exchange(last_trouble_, why) != why)
        spdlog::warn("waiting for the router: {}", host::printable(text_bytes(why)));
    router_ = nullptr;
    attach_at_ = now().steady + between_attachments;
}

// A turn's messages share one round trip to the handlers.
void Daemon::read_router() {
    std::vector<Action> actions;
    const auto add = [&](std::vector<Action> more) {
        std::move(more.begin(), more.end(), std::back_inserter(actions));
    };
    for (size_t count = 0; router_ != nullptr && count < messages_in_a_turn; ++count) {
        std::optional<host::LinkMessage> message;
        try {
            message = router_->receive();
        } catch (const std::runtime_error& error) {
            detach(error.what());
        }
        if (!message) break;
        if (message->datagram) add(agent_.receive(now(), *message->datagram));
        if (message->event) add(agent_.handle(now(), *message->event));
    }
    std::stable_partition(actions.begin(), actions.end(), by_handler);
    perform(actions);
    if (router_ != nullptr) router_->when_readable([this] { read_router(); });
    schedule();
}

template <typename Work>
void Daemon::with_router(Work work) try {
    if (router_ != nullptr) work(*router_);
} catch (const HandlerError& error) {
    if (refusals_.allow(now().steady))
        spdlog::warn("the router refused: {}", host::printable(text_bytes(std::string(error.what()))));
    attach_at_ = std::min(attach_at_, now().steady + between_attachments);
} catch (const std::runtime_error& error) {
    detach(error.what());
}

// What goes by the bridge's socket must not overtake the handlers before it.
void Daemon::perform(const std::vector<Action>& actions) {
    const auto perform_one = [this]<typename Kind>(const Kind& action) {
        if constexpr (std::is_same_v<Kind, Note>) {
            log(action);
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

// The timer is moved only forward in urgency: one that goes off early finds nothing to do.
void Daemon::schedule() {
    if (exit_at_ != never && (agent_.idle() || router_ == nullptr || exit_at_ <= now().steady)) return loop_.stop();
    const Time due = std::min({attach_at_, exit_at_, attached_once_ ? agent_.deadline() : never});
    if (due >= armed_for_) return;
    armed_for_ = due;
    timer_.expires_at(due);
    timer_.async_wait([this](std::error_code cancelled) {
        if (cancelled) return;
        armed_for_ = never;
        if (attach_at_ <= now().steady) attach();
        if (attached_once_) perform(agent_.advance(now()));
        schedule();
    });
}

void Daemon::stop() {
    perform(agent_.stop(now()));
    exit_at_ = now().steady + 1s;
    schedule();
}

}  // namespace egw::agent
