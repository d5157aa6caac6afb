// Finds HTTP/1 messages in the two streams of a connection, on any port. http-parser judges them and finds their
// ends. A head is split into its parts here, so that one which it rejects can still be looked at.
#pragma once

#include <http_parser.h>

#include <array>
#include <memory>

#include "function/inspection/inflater.hh"
#include "function/inspection/stream.hh"
#include "function/inspection/text.hh"

namespace egw::function {

// The first such line's value, with any lines that continue it. `name` is in lower case.
std::optional<Text> find_field(Text headers, Text name);

// With spaces for its plus signs, and its percent signs undone twice.
std::string normal_query(Text query);

// With its percent signs undone twice, and its path simplified.
std::string normal_uri(Text uri);

// With their percent signs undone, and the values of cookies taken out and put in `cookies`.
std::string normal_headers(Text headers, std::string& cookies);

// The newest request, or the newest response.
struct HttpMessage {
    enum class Phase : uint8_t { head, body, opaque };

    // Method, URI and version; or version, status and reason.
    std::array<Text, 3> start_line() const;
    Text headers() const { return Text(head).substr(std::min(head.find('\n'), head.size() - 1) + 1); }

    bool response = false;
    Phase phase = Phase::head;
    bool seen = false;            // any message, in this direction
    bool certain = false;         // that all of the stream is HTTP
    uint32_t non_http_bytes = 0;  // bytes of something else that it has had, up to a limit
    bool ended = true;
    bool coded = false;
    std::string head;
    std::string next_head;  // so far
    Window body;            // without its chunks' framing, and unzipped
    std::array<uint8_t, offsetof(http_parser, data)> parser{};
    std::unique_ptr<Inflater> inflater;  // an upgrade cannot move it, and the rest of that body goes unread

    auto fields() {
        return std::tie(response, phase, seen, certain, non_http_bytes, ended, coded, head, next_head, body,
                        parser);
    }
};

class HttpExchange {
public:
    enum class Event : uint8_t { head, body, end, malformed };

    class Listener {
    public:
        // With `body`, the window has grown by `fresh` bytes. False if it wants no more of this packet's.
        virtual bool on_http(Event event, HttpMessage& message, size_t fresh) = 0;

    protected:
        ~Listener() = default;
    };

    HttpExchange() { messages_[1].response = true; }

    void feed(bool response, Bytes data, Listener& listener);
    void pause(bool response, Listener& listener);  // its sender says that no more will come
    void resynchronise(bool response);              // after a gap

    bool seen() const { return messages_[0].seen || messages_[1].seen; }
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
