// An HTTP server inside an enclave:  httpd [PORT]
//
//   GET /          a line that says who asked whom
//   GET /bytes/N   that many bytes
//   POST /echo     the request's body, of up to a megabyte
#include <http_parser.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <stdexcept>

#include "sockets/sockets.hh"

namespace {

using namespace egw;
using sockets::Socket;

constexpr size_t longest_request = 1 << 20;
constexpr uint64_t idle_time = 30'000;  // milliseconds

std::string dotted(const Address& address) {
    std::string text;
    for (int shift = 56; shift >= 32; shift -= 8) text += "." + std::to_string(address.high >> shift & 0xff);
    return text.substr(1);
}

std::optional<uint64_t> number_in(const std::string& text) {
    if (text.empty() || text.size() > 12 || text.find_first_not_of("0123456789") != text.npos) return std::nullopt;
    return strtoull(text.c_str(), nullptr, 10);
}

class Connection {
public:
    explicit Connection(Socket socket) : socket_(std::move(socket)) {
        http_parser_init(&parser_, HTTP_REQUEST);
        parser_.data = this;
    }

    sockets::Watch watch() const { return {&socket_, answering() ? sockets::writable : sockets::readable}; }
    bool idle() const { return sockets::milliseconds() - last_ready_ > idle_time; }

    // False when it is over. A request is read only when the one before has been answered.
    bool serve() {
        last_ready_ = sockets::milliseconds();
        if (!answering()) {
            uint8_t bytes[16384];
            unparsed_.append(bytes, bytes + socket_.receive({bytes, sizeof bytes}));
        }
        while (flush() && !closing_ && !unparsed_.empty()) parse();
        return socket_.failure() == nullptr && (answering() || !(closing_ || socket_.ended()));
    }

private:
    static Connection& of(http_parser* parser) { return *static_cast<Connection*>(parser->data); }
    static int append(std::string& text, const char* more, size_t size) {
        return text.append(more, size).size() > longest_request ? 1 : 0;
    }

    bool answering() const { return !unsent_.empty() || filler_ != 0; }

    bool flush() {
        static const Buffer filling(65536, 'x');
        unsent_.erase(0, socket_.send(unsent_));
        while (unsent_.empty() && filler_ != 0) {
            const size_t sent = socket_.send(Bytes(filling).first(std::min<uint64_t>(filler_, filling.size())));
            if (sent == 0) break;
            filler_ -= sent;
        }
        return !answering();
    }

    void parse() {
        http_parser_settings settings{};
        settings.on_url = [](http_parser* it, const char* at, size_t size) {
            return append(of(it).url_, at, size);
        };
        settings.on_body = [](http_parser* it, const char* at, size_t size) {
            return append(of(it).body_, at, size);
        };
        settings.on_message_complete = [](http_parser* it) {
            http_parser_pause(it, 1);
            return 0;
        };
        unparsed_.erase(0, http_parser_execute(&parser_, &settings, unparsed_.data(), unparsed_.size()));
        if (parser_.http_errno == HPE_OK) return;
        closing_ = parser_.http_errno != HPE_PAUSED || parser_.upgrade || http_should_keep_alive(&parser_) == 0;
        if (parser_.http_errno != HPE_PAUSED)
            return respond(body_.size() > longest_request ? "413 Content Too Large" : "400 Bad Request", "");
        http_parser_pause(&parser_, 0);
        route(std::exchange(url_, {}), std::exchange(body_, {}));
    }

    void route(const std::string& url, const std::string& body) {
        const bool get = parser_.method == HTTP_GET || parser_.method == HTTP_HEAD;
        const std::optional<uint64_t> count =
            url.rfind("/bytes/", 0) == 0 ? number_in(url.substr(7)) : std::nullopt;
        if (get && url == "/") {
            respond("200 OK", "Hello to " + dotted(socket_.peer()) + " from an enclave at " +
                                  dotted(sockets::own_address()) + "\n");
        } else if (get && count) {
            respond("200 OK", "", *count);
        } else if (parser_.method == HTTP_POST && url == "/echo") {
            respond("200 OK", body);
        } else {
            respond("404 Not Found", "");
        }
    }

    void respond(const std::string& status, const std::string& body, uint64_t filler = 0) {
        unsent_ = "HTTP/1.1 " + status +
                  "\r\nContent-Type: text/plain\r\nContent-Length: " + std::to_string(body.size() + filler) +
                  "\r\nConnection: " + (closing_ ? "close" : "keep-alive") + "\r\n\r\n";
        if (parser_.method == HTTP_HEAD) return;
        const size_t first = std::min<uint64_t>(filler, 8192);  // so that a short answer is one write
        unsent_.append(body).append(first, 'x');
        filler_ = filler - first;
    }

    Socket socket_;
    http_parser parser_{};
    std::string unparsed_, url_, body_, unsent_;
    uint64_t filler_ = 0;
    uint64_t last_ready_ = sockets::milliseconds();
    bool closing_ = false;
};

class Server final : public sockets::Program {
public:
    explicit Server(uint16_t port) : listener_(sockets::listen(port)) {
        if (listener_.failure() != nullptr) throw std::runtime_error(listener_.failure());
        sockets::print("httpd: listening at " + dotted(sockets::own_address()) + ":" + std::to_string(port) + "\n");
    }

    std::optional<uint8_t> step() override {
        std::vector<sockets::Watch> watches;
        watches.reserve(connections_.size() + 1);
        for (const Connection& connection : connections_) watches.push_back(connection.watch());
        watches.push_back({&listener_, sockets::readable});
        sockets::poll(watches);

        auto watch = watches.begin();
        for (auto connection = connections_.begin(); connection != connections_.end(); ++watch) {
            const bool keeps_session = watch->ready != 0 ? connection->serve() : !connection->idle();
            connection = keeps_session ? std::next(connection) : connections_.erase(connection);
        }
        while (std::optional<Socket> accepted = watch->ready != 0 ? listener_.accept() : std::nullopt)
            connections_.emplace_back(std::move(*accepted));
        return std::nullopt;
    }

private:
    Socket listener_;
    std::list<Connection> connections_;
};

}  // namespace

std::unique_ptr<sockets::Program> sockets::start(const std::vector<std::string>& arguments) {
    const uint64_t port = arguments.empty() ? 80 : number_in(arguments[0]).value_or(0);
    if (arguments.size() > 1 || port == 0 || port > 65535) throw std::runtime_error("usage: httpd [PORT]");
    return std::make_unique<Server>(port);
}
