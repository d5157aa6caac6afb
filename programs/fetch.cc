// An HTTP client inside an enclave:  fetch [--show] http://ADDRESS[:PORT]/PATH
//
// It prints the status, and the body's size and SHA-256. The body itself stays inside, unless it is to be shown.
#include <http_parser.h>
#include <openssl/evp.h>

#include <stdexcept>

#include "sockets/sockets.hh"

namespace {

using namespace egw;

constexpr uint64_t timeout = 10'000;  // milliseconds, with nothing from the server

class Fetch final : public sockets::Program {
public:
    Fetch(const std::string& url, bool show) : show_(show) {
        http_parser_url parts{};
        const bool parsed = http_parser_parse_url(url.data(), url.size(), 0, &parts) == 0;
        const auto part = [&](int which) {
            return parsed ? url.substr(parts.field_data[which].off, parts.field_data[which].len) : "";
        };
        const std::optional<Address> address = sockets::parse_address(part(UF_HOST));
        if (part(UF_SCHEMA) != "http" || !address)
            throw std::runtime_error("fetch: expected a URL with an IPv4 address, such as http://10.1.0.80/");
        unsent_ = "GET " + (part(UF_PATH).empty() ? "/" : part(UF_PATH)) +
                  (part(UF_QUERY).empty() ? "" : "?" + part(UF_QUERY)) + " HTTP/1.1\r\nHost: " + part(UF_HOST) +
                  (parts.port != 0 ? ":" + part(UF_PORT) : "") + "\r\nConnection: close\r\n\r\n";
        if (!hash_ || EVP_DigestInit(hash_.get(), EVP_sha256()) != 1) throw std::bad_alloc();
        http_parser_init(&parser_, HTTP_RESPONSE);
        parser_.data = this;
        socket_ = sockets::connect(*address, parts.port != 0 ? parts.port : 80);
    }

    std::optional<uint8_t> step() override {
        std::vector<sockets::Watch> watches{{&socket_, unsent_.empty() ? sockets::readable : sockets::writable}};
        if (sockets::poll(watches) == 0) {
            if (sockets::milliseconds() - last_ready_ > timeout) fail("no answer for 10 seconds");
            return std::nullopt;
        }
        last_ready_ = sockets::milliseconds();
        unsent_.erase(0, socket_.send(unsent_));
        while (const size_t size = complete_ ? 0 : socket_.receive(room_)) parse(size);
        if (!complete_ && socket_.failure() != nullptr) fail(socket_.failure());
        if (!complete_ && socket_.ended()) parse(0);
        if (!complete_ && socket_.ended()) fail("the server closed the connection before its answer was whole");
        if (!complete_) return std::nullopt;
        (show_ ? sockets::complain : sockets::print)(summary());
        return parser_.status_code < 400 ? 0 : 1;
    }

private:
    [[noreturn]] static void fail(const std::string& cause) { throw std::runtime_error("fetch: " + cause); }

    // With no bytes, it tells the parser of the end.
    void parse(size_t size) {
        http_parser_settings settings{};
        settings.on_body = [](http_parser* parser, const char* bytes, size_t count) {
            auto& self = *static_cast<Fetch*>(parser->data);
            self.size_ += count;
            if (self.show_) self.to_show_.append(bytes, count);
            return EVP_DigestUpdate(self.hash_.get(), bytes, count) == 1 ? 0 : 1;
        };
        settings.on_message_complete = [](http_parser* parser) {
            static_cast<Fetch*>(parser->data)->complete_ |= parser->status_code >= 200;
            return 0;
        };
        http_parser_execute(&parser_, &settings, reinterpret_cast<const char*>(room_.data()), size);
        sockets::print(std::exchange(to_show_, {}));
        if (!complete_ && size != 0 && parser_.http_errno != HPE_OK)
            fail(std::string("the answer is not HTTP: ") + http_errno_description(HTTP_PARSER_ERRNO(&parser_)));
    }

    std::string summary() {
        Digest digest{};
        EVP_DigestFinal(hash_.get(), digest.data(), nullptr);
        std::string text =
            "HTTP " + std::to_string(parser_.status_code) + ", " + std::to_string(size_) + " bytes, SHA-256 ";
        for (const uint8_t byte : digest) text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
        return text + "\n";
    }

    const bool show_;
    sockets::Socket socket_;
    http_parser parser_{};
    std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
    std::string unsent_, to_show_;
    Buffer room_ = Buffer(65536);
    uint64_t size_ = 0;
    uint64_t last_ready_ = sockets::milliseconds();
    bool complete_ = false;
};

}  // namespace

std::unique_ptr<sockets::Program> sockets::start(const std::vector<std::string>& arguments) {
    const bool show = !arguments.empty() && arguments.front() == "--show";
    if (arguments.size() != (show ? 2 : 1))
        throw std::runtime_error("usage: fetch [--show] http://ADDRESS[:PORT]/PATH");
    if (show && !sockets::arguments_from_policy())
        throw std::runtime_error(
            "fetch: --show gives the body to the host, so only `arguments` in the site file can ask for it");
    return std::make_unique<Fetch>(arguments.back(), show);
}
