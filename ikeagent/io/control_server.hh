// The agent's own socket: a line of JSON in, a line of JSON out.
#pragma once

#include <asio/local/stream_protocol.hpp>
#include <functional>
#include <nlohmann/json.hpp>

namespace egw::agent {

class ControlServer {
public:
    // What `answer` throws becomes {"error": ...}.
    using Answer = std::function<nlohmann::json(const nlohmann::json&)>;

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
