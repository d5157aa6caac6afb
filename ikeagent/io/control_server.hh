// The agent's own socket: a line of JSON in, a line of JSON out.
#pragma once

#include <asio/local/stream_protocol.hpp>
#include <functional>
#include <nlohmann/json.hpp>

namespace egw::agent {

std::string to_line(const nlohmann::json& reply);  // in ASCII, with no newline

class ControlServer {
public:
    // What `answer` throws becomes {"error": ...}.
    using Answer = std::function<std::string(const nlohmann::json&)>;

    ControlServer(asio::io_context& loop, std::string path, Answer answer);
    ~ControlServer();

private:
    struct Client;

    void accept();
    void serve(const std::shared_ptr<Client>& client);

    std::string path_;
    Answer answer_;
    asio::local::stream_protocol::acceptor acceptor_;
};

}  // namespace egw::agent
