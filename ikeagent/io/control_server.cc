#include "io/control_server.hh"

#include <asio/read_until.hpp>
#include <asio/write.hpp>

#include "host/refusal.hh"
#include "host/unix_socket.hh"
#include "wire/ike/limits.hh"

namespace egw::agent {
namespace {

using Json = nlohmann::json;
using Protocol = asio::local::stream_protocol;

constexpr const char* expected_request = R"(expected a JSON object of strings, such as {"command": "status"})";
constexpr size_t longest_line = 3 * limits::provisions_size;  // in hex, and with the settings

// Every request is one object of strings.
Json parse_request(std::string_view line) {
    const auto flat = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
        if (depth > 1) throw std::invalid_argument(expected_request);
        return true;
    };
    Json request = Json::parse(line, flat, false);
    if (!request.is_object() || !std::all_of(request.begin(), request.end(), std::mem_fn(&Json::is_string)))
        throw std::invalid_argument(expected_request);
    return request;
}

}  // namespace

std::string to_line(const Json& reply) {
    return reply.dump(-1, ' ', true, Json::error_handler_t::replace);
}

struct ControlServer::Client {
    Protocol::socket socket;
    std::string received{};
    std::string reply{};
};

ControlServer::ControlServer(asio::io_context& loop, std::string path, Answer answer)
    : path_(std::move(path)),
      answer_(std::move(answer)),
      acceptor_(loop, Protocol(), host::listen_privately(path_, SOCK_STREAM).release()) {
    accept();
}

ControlServer::~ControlServer() {
    unlink(path_.c_str());
}

void ControlServer::accept() {
    acceptor_.async_accept([this](std::error_code error, Protocol::socket socket) {
        if (error == asio::error::operation_aborted) return;
        if (!error) serve(std::make_shared<Client>(Client{std::move(socket)}));
        accept();
    });
}

void ControlServer::serve(const std::shared_ptr<Client>& client) {
    const auto respond = [this, client](std::error_code error, size_t size) {
        if (error) return;
        try {
            client->reply = answer_(parse_request(std::string_view(client->received).substr(0, size)));
        } catch (const std::exception& failure) {
            Json reply{{"error", failure.what()}};
            if (const char* code = host::code_of(failure)) reply["code"] = code;
            client->reply = to_line(reply);
        }
        client->received = client->received.substr(size);
        client->reply += '\n';
        asio::async_write(client->socket, asio::buffer(client->reply),
                          [this, client](std::error_code failed, size_t /*size*/) {
                              if (!failed) serve(client);
                          });
    };
    asio::async_read_until(client->socket, asio::dynamic_buffer(client->received, longest_line), '\n', respond);
}

}  // namespace egw::agent
