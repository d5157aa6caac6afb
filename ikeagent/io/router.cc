#include "io/router.hh"

#include <poll.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "host/sa_text.hh"
#include "host/text.hh"
#include "host/unix_socket.hh"

namespace egw::agent {

constexpr size_t longest_part = 32'000;  // FastClick takes 65,536 characters in one write
constexpr auto between_polls = 300us;
constexpr auto longest_work = 10s;

Router::Router(asio::io_context& loop, const TenantConfiguration& configured)
    : handlers_(configured.router_socket, configured.bridge),
      link_(host::connect_to(configured.bridge_socket, SOCK_SEQPACKET)),
      watcher_(loop, link_.get()) {
    setsockopt(link_.get(), SOL_SOCKET, SO_SNDBUF, &host::bridge_buffer_size, sizeof host::bridge_buffer_size);
}

std::vector<InstalledChild> Router::pair(host::IkeEnclave& enclave) {
    const ike::Pairing pairing = enclave.pair(ask_enclave(enclave.hello()));
    ask_enclave(pairing.proof);
    ask_enclave(pairing.keep_list);
    std::vector<InstalledChild> installed;
    for (nlohmann::json position = "start"; !position.is_null();) {
        nlohmann::json reply = nlohmann::json::parse(read_value("children", position));
        for (const nlohmann::json& child : reply["page"])
            installed.push_back({child.at("spi"), host::parse_address(child.at("remote").get<std::string>()),
                                 host::parse_action(child.at("action").get<std::string>()),
                                 child.contains("client")});
        position = reply.at("next");
    }
    return installed;
}

Buffer Router::ask_enclave(Bytes message) {
    for (; message.size() > longest_part; message = message.from(longest_part)) {
        handlers_.write("background_channel", host::to_hex(message.first(longest_part)) + "+");
        handlers_.finish();
    }
    handlers_.write("background_channel", host::to_hex(message));
    const auto deadline = std::chrono::steady_clock::now() + longest_work;
    std::string reply;
    while ((reply = read_value("background_channel")) == "busy") {
        if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("EnclaveESP does not answer");
        std::this_thread::sleep_for(between_polls);
    }
    return host::parse_hex(reply);
}

// A read handler has only its value to fail by.
std::string Router::read_value(const char* handler, const std::string& parameter) {
    constexpr std::string_view prefix = "error: ";
    std::string value = handlers_.read(handler, parameter);
    if (value.starts_with(prefix)) throw HandlerError(value.substr(prefix.size()));
    return value;
}

RouterReply Router::serve(const ListStages& /*request*/) {
    return {nlohmann::json::parse(handlers_.read("stages")).get<std::map<std::string, uint64_t>>()};
}

RouterReply Router::serve(const StageMessage& request) {
    handlers_.write("stage", request.element + " " + host::to_hex(request.message));
    return {{}, host::parse_hex(handlers_.read("stage"))};
}

RouterReply Router::serve(const SaActions& actions) {
    for (const auto& action : actions) std::visit([this](const auto& one) { perform(one); }, action);
    finish();
    return {};
}

// False if the bridge's queue is full.
bool Router::send(const host::BridgeMessage& message) {
    const Buffer bytes = encode(message);
    if (::send(link_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0) return true;
    if (errno != EAGAIN) throw std::runtime_error("the router closed the bridge's socket");
    return false;
}

// One that does not fit is lost, as on any network.
void Router::perform(const Datagram& datagram) {
    send({datagram});
}

// This must not be lost. If the connection ends, so do all holds.
void Router::perform(const Hold& hold) {
    pollfd room{link_.get(), POLLOUT, 0};
    while (!send({std::nullopt, std::nullopt, hold})) {
        if (poll(&room, 1, 10'000) == 0) throw std::runtime_error("the router does not read the bridge's socket");
    }
}

void Router::perform(const Install& install) {
    handlers_.write("channel", host::to_hex(install.delivery));
    if (install.child != 0) handlers_.write("accounts", std::to_string(install.child) + " " + install.account);
}

void Router::perform(const Expire& expire) {
    handlers_.write("expire", std::to_string(expire.child) + " " + std::to_string(expire.after.count()));
}

void Router::perform(const SaCommand& command) {
    constexpr const char* names[] = {"send", "stop_sending", "move", "delete", "stand_by"};
    std::string words = std::to_string(command.child);
    if (command.what == SaCommandType::move)
        words += ", REMOTE " + host::to_text(command.address) + ", PORT " + std::to_string(command.port);
    handlers_.write(names[static_cast<size_t>(command.what)], words);
}

std::optional<host::BridgeMessage> Router::receive() {
    uint8_t bytes[host::bridge_message_size];
    const ssize_t size = recv(link_.get(), bytes, sizeof bytes, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (size <= 0) throw std::runtime_error("the router closed the bridge's socket");
    try {
        return decode<host::BridgeMessage>({bytes, static_cast<size_t>(size)});
    } catch (const Malformed&) {
        throw std::runtime_error("the bridge is from another release");
    }
}

void Router::when_readable(std::function<void()> callback) {
    watcher_.async_wait(asio::posix::stream_descriptor::wait_read,
                        [callback = std::move(callback)](std::error_code error) {
                            if (!error) callback();
                        });
}

}  // namespace egw::agent
