#include "io/handlers.hh"

#include <poll.h>

#include "host/text.hh"
#include "host/unix_socket.hh"

namespace egw::agent {
namespace {

constexpr int timeout_ms = 10'000;  // a hot-swap holds the socket up, but for far less

}  // namespace

Handlers::Handlers(const std::string& socket_path, std::string element)
    : socket_(host::connect_to(socket_path, SOCK_STREAM)), element_(std::move(element)) {
    if (!line().starts_with("Click::ControlSocket/1."))
        throw std::runtime_error(socket_path + " is not a Click control socket");
}

std::string Handlers::read(const char* handler, const std::string& parameter) {
    finish();
    commands_ = "READ " + element_ + "." + handler + " " + parameter + "\r\n";
    ++command_count_;
    finish();
    const size_t size = host::parse_number(line().substr(sizeof "DATA"), 0, 1 << 30);
    while (received_.size() < size) fill();
    std::string value = received_.substr(0, size);
    received_.erase(0, size);
    return value;
}

void Handlers::write(const char* handler, const std::string& value) {
    commands_ += "WRITEDATA " + element_ + "." + handler + " " + std::to_string(value.size()) + "\r\n" + value;
    ++command_count_;
}

// Each line of an answer has a code, and a dash after it unless it is the last.
void Handlers::finish() {
    const std::string text = std::exchange(commands_, {});
    for (size_t sent = 0; sent < text.size();) {
        const ssize_t count = send(socket_.get(), text.data() + sent, text.size() - sent, MSG_NOSIGNAL);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            throw std::runtime_error("the router closed its control socket");
        if (count < 0) await(POLLOUT);
        sent += std::max<ssize_t>(count, 0);
    }
    std::string refusal;
    for (; command_count_ != 0; --command_count_) {
        std::string answer = line();
        while (answer.size() > 3 && answer[3] == '-') answer = line();
        if (!answer.starts_with('2') && refusal.empty()) refusal = answer;
    }
    if (!refusal.empty()) throw HandlerError(refusal.substr(std::min<size_t>(refusal.size(), 4)));
}

std::string Handlers::line() {
    while (received_.find('\n') == std::string::npos) fill();
    std::string text = received_.substr(0, received_.find_first_of("\r\n"));
    received_.erase(0, received_.find('\n') + 1);
    return text;
}

void Handlers::await(short event) const {
    pollfd waiting{socket_.get(), event, 0};
    if (poll(&waiting, 1, timeout_ms) == 0)
        throw std::runtime_error("the router does not answer on its control socket");
}

void Handlers::fill() {
    await(POLLIN);
    char bytes[65536];
    const ssize_t count = recv(socket_.get(), bytes, sizeof bytes, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        throw std::runtime_error("the router closed its control socket");
    received_.append(bytes, std::max<ssize_t>(count, 0));
}

}  // namespace egw::agent
