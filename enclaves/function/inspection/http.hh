// Finds HTTP/1 messages in the two streams of a connection, on any port. http-parser judges them and finds their
// ends. A head is split into its parts here, so that one which it rejects can still be looked at.
#pragma once

#include <http_parser.h>

#include <array>
#include <memory>

#include "function/inspection/http_normalise.hh"
#include "function/inspection/inflater.hh"
#include "function/inspection/stream.hh"

namespace egw::function {

// Nothing unless the data starts with a whole start line.
std::optional<bool> is_response(Text data);

// The newest request, or the newest response.
struct HttpMessage {
    enum class Phase : uint8_t { head, body, opaque };

    // Method, URI and version; or version, status and reason.
    std::array<Text, 3> start_line() const;
    Text headers() const { return Text(head).substr(std::min(head.find('\n'), head.size() - 1) + 1); }
    void forget_body() { body = {}, body_start = Buffer(); }

    bool response = false;
    Phase phase = Phase::head;
    bool seen = false;            // any message, in this direction
    bool certain = false;         // that all of the stream is HTTP
    uint32_t non_http_bytes = 0;  // bytes of something else that it has had, up to a limit
    bool ended = true;
    bool coded = false;
    std::string head;
    std::string next_head;   // so far
    Window body;             // without its chunks' framing, and unzipped
    Buffer body_start;       // once the window has left that behind
    bool undecoded = false;  // the body has a coding that is not undone here
    std::array<uint8_t, offsetof(http_parser, data)> parser{};
    std::unique_ptr<Inflater> inflater;  // an upgrade cannot move it, and the rest of that body goes unread

    auto fields() {
        return std::tie(response, phase, seen, certain, non_http_bytes, ended, coded, head, next_head, body,
                        body_start, undecoded, parser);
    }
};

class HttpExchange {
public:
    enum class Event : uint8_t {
        head,
        body,
        body_full,  // the last look at the older part of the window
        end,
        malformed,
    };

    class Listener {
    public:
        // With `body`, the window has grown by `fresh` bytes. False if it wants no more of this packet's.
        virtual bool on_http(Event event, HttpMessage& message, size_t fresh) = 0;

        // How much of a body is to be kept behind the newest byte.
        virtual size_t body_window() const { return limits::stream_window; }

    protected:
        ~Listener() = default;
    };

    HttpExchange() { messages_[1].response = true; }

    void feed(bool response, Bytes data, Listener& listener);
    void pause(bool response, Listener& listener);  // its sender says that no more will come
    void resynchronise(bool response);              // after a gap

    bool seen() const { return messages_[0].seen || messages_[1].seen; }
    bool is_tunnel() const { return messages_[0].phase == HttpMessage::Phase::opaque; }
    const HttpMessage& request() const { return messages_[0]; }
    size_t memory() const;

    auto fields() { return std::tie(messages_, asked_); }

private:
    Text take_head(HttpMessage& message, Text data, Listener& listener);
    void begin(HttpMessage& message, Listener& listener);
    Text parse(HttpMessage& message, Text data, Listener& listener, bool bodiless);
    Text stray(HttpMessage& message, Text data, Listener& listener);

    std::array<HttpMessage, 2> messages_;
    Buffer asked_;  // the methods of the requests that await their responses
};

}  // namespace egw::function
