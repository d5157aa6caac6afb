#include "io/router.hh"

#include <poll.h>

#include <nlohmann/json.hpp>

#include "host/sa_text.hh"
#include "host/text.hh"
#include "host/unix_socket.hh"

namespace egw::agent {

constexpr size_t longest_part = 32'000;  // FastClick takes 65,536 characters in one write

Router::Router(asio::io_context& loop, const Place& place)
    : handlers_(place.router_socket, place.bridge),
      link_(host::connect_to(place.bridge_socket, SOCK_SEQPACKET)),
      watcher_(loop, link_.get()) {
    setsockopt(link_.get(), SOL_SOCKET, SO_SNDBUF, &host::link_buffer_size, sizeof host::link_buffer_size);
}

std::vector<HeldChild> Router::pair(host::IkeEnclave& enclave) {
    handlers_.write("channel", host::to_hex(enclave.hello()));
    const ike::Pairing pairing = enclave.pair(host::parse_hex(handlers_.read("channel")));
    handlers_.write("channel", host::to_hex(pairing.proof));
    Bytes roll = pairing.roll;
    for (; roll.size() > longest_part; roll = roll.from(longest_part))
        handlers_.write("channel", host::to_hex(roll.first(longest_part)) + "+");
    handlers_.write("channel", host::to_hex(roll));
    std::vector<HeldChild> held;
    for (const nlohmann::json& child : nlohmann::json::parse(handlers_.read("children")))
        held.push_back({child.at("spi"), host::parse_address(child.at("remote").get<std::string>()),
                        host::parse_action(child.at("action").get<std::string>()), child.contains("client")});
    return held;
}

std::map<std::string, uint64_t> Router::stages() {
    return nlohmann::json::parse(handlers_.read("stages"));
}

Buffer Router::tell_stage(const std::string& stage, Bytes message) {
    handlers_.write("stage", stage + " " + host::to_hex(message));
    return host::parse_hex(handlers_.read("stage"));
}

// False if the bridge's queue is full.
bool Router::send(const host::LinkMessage& message) {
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

void Router::perform(const Steer& steer) {
    constexpr const char* names[] = {"send", "stop_sending", "move", "delete", "stand_by"};
    std::string words = std::to_string(steer.child);
    if (steer.what == Steering::move)
        words += ", REMOTE " + host::to_text(steer.address) + ", PORT " + std::to_string(steer.port);
    handlers_.write(names[static_cast<size_t>(steer.what)], words);
}

std::optional<host::LinkMessage> Router::receive() {
    uint8_t bytes[host::link_message_size];
    const ssize_t size = recv(link_.get(), bytes, sizeof bytes, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (size <= 0) throw std::runtime_error("the router closed the bridge's socket");
    try {
        return decode<host::LinkMessage>({bytes, static_cast<size_t>(size)});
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
