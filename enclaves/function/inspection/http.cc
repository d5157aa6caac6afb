#include "function/inspection/http.hh"

namespace egw::function {
namespace {

using Event = HttpExchange::Event;
using Phase = HttpMessage::Phase;

constexpr size_t longest_method = 24;

// Whether a head could begin so. Only its first line is looked at, and that may be unfinished.
bool could_begin(Text head, bool response) {
    if (response) return Text("HTTP/1.").substr(0, head.size()) == head.substr(0, 7);
    const Text start = head.substr(0, longest_method);
    const auto stop = std::find_if(start.begin(), start.end(), [](uint8_t byte) {
        return (lower(byte) < 'a' || lower(byte) > 'z') && byte != '-' && byte != '_';
    });
    if (stop == start.end()) return start.size() < longest_method;
    if (stop == start.begin() || (*stop != ' ' && *stop != '\t')) return false;
    if (head.back() != '\n') return true;
    return (lowered(head).find("http/") != Text::npos && head.substr(0, 5) != "PRI *") ||
           head.substr(0, 5) == "GET /";
}

// The values of all lines with that name, in lower case and with commas between them.
std::string codings_in(const HttpMessage& message, Text name) {
    std::string codings;
    for (Text rest = message.headers(); const std::optional<Text> value = find_field(rest, name);) {
        codings += (codings.empty() ? "" : ",") + lowered(*value);
        rest.remove_prefix(value->data() + value->size() - rest.data());
    }
    return codings;
}

std::string coding_of(const HttpMessage& message) {
    return codings_in(message, "content-encoding");
}

// What http-parser's callbacks work on.
struct Parsing {
    static Parsing& of(http_parser* parser) { return *static_cast<Parsing*>(parser->data); }

    // Small chunks are shown together.
    bool add(Bytes piece) {
        Buffer& bytes = message.body.bytes;
        bytes.insert(bytes.end(), piece.begin(), piece.end());
        return (unshown += piece.size()) < limits::stream_window / 2 || show();
    }
    bool show() {
        if (unshown == 0) return true;
        const bool more = listener.on_http(Event::body, message, std::exchange(unshown, 0));
        Window& body = message.body;
        const size_t kept = listener.body_window();
        if (body.bytes.size() < 2 * kept) return more;
        const bool still_more = more && listener.on_http(Event::body_full, message, 0);
        if (body.forgotten == 0) message.body_start = copy_of(Bytes(body.bytes).first(limits::body_start));
        body.keep_only(kept);
        return still_more;
    }

    static int on_headers(http_parser* parser) { return of(parser).bodiless ? 1 : 0; }
    static int on_end(http_parser* parser) {
        http_parser_pause(parser, 1);
        return 0;
    }

    // No exception may pass through the library.
    static int on_body(http_parser* parser, const char* start, size_t size) try {
        Parsing& self = of(parser);
        HttpMessage& message = self.message;
        const Bytes data = text_bytes(Text(start, size));
        if (data.empty()) return 0;
        if (std::exchange(message.coded, false) &&
            (Inflater::has_header(data[0]) || coding_of(message).find("deflate") != Text::npos))
            message.inflater = std::make_unique<Inflater>(data[0]);
        if (!message.inflater) return self.add(data), 0;
        const Inflater::Result result = message.inflater->feed(data, [&](Bytes piece) { return self.add(piece); });
        if (result != Inflater::Result::going) message.inflater = nullptr;
        if (result != Inflater::Result::damaged) return 0;
        if (message.body.end() == 0) self.add(data);  // it may never have been compressed
        self.listener.on_http(Event::malformed, message, 0);
        return 0;
    } catch (const std::bad_alloc&) {
        return -1;
    }

    HttpMessage& message;
    HttpExchange::Listener& listener;
    bool bodiless;
    size_t unshown = 0;
};

}  // namespace

std::optional<bool> is_response(Text data) {
    const Text line = data.substr(0, data.find('\n') + 1);
    if (line.empty() || !(could_begin(line, false) || could_begin(line, true))) return std::nullopt;
    return could_begin(line, true);
}

// A URI with spaces in it is still one URI.
std::array<Text, 3> HttpMessage::start_line() const {
    Text rest = trimmed(Text(head).substr(0, head.find('\n')));
    const Text first = rest.substr(0, rest.find_first_of(" \t"));
    rest = trimmed(rest.substr(first.size()));
    size_t cut = response ? rest.find_first_of(" \t") : rest.find_last_of(" \t");
    if (cut == Text::npos || (!response && !begins_like(rest.substr(cut + 1), "http/"))) cut = rest.size();
    return {first, trimmed(rest.substr(0, cut)), trimmed(rest.substr(cut))};
}

void HttpExchange::feed(bool response, Bytes data, Listener& listener) {
    HttpMessage& message = messages_[response];
    for (Text rest = as_text(data); !rest.empty() && message.phase != Phase::opaque;)
        rest = message.phase == Phase::head ? take_head(message, rest, listener)
                                            : parse(message, rest, listener, false);
}

void HttpExchange::pause(bool response, Listener& listener) {
    HttpMessage& message = messages_[response];
    if (message.phase == Phase::head && message.next_head.find('\n') != Text::npos) {  // browsers take such a head
        HttpMessage unfinished;
        unfinished.response = response;
        unfinished.seen = message.seen = true;
        unfinished.head = message.next_head + "\n";
        listener.on_http(Event::head, unfinished, 0);
    }
    if (message.phase != Phase::body || message.ended) return;
    message.ended = true;
    listener.on_http(Event::end, message, 0);
    message.ended = false;
}

void HttpExchange::resynchronise(bool response) {
    HttpMessage& message = messages_[response];
    if (message.phase == Phase::body) message.phase = Phase::head;
    message.certain = false;
    message.non_http_bytes |= 1;
    message.next_head.clear();
    message.inflater = nullptr;
}

// Returns what follows the line that has gone wrong, where a message may begin again.
Text HttpExchange::stray(HttpMessage& message, Text data, Listener& listener) {
    if (message.certain) listener.on_http(Event::malformed, message, 0);
    resynchronise(message.response);
    if (message.non_http_bytes >= limits::http_stray_bytes) return {};
    message.non_http_bytes += take_until(data, '\n').size() + 1;
    return data;
}

// Takes one line, and returns the rest.
Text HttpExchange::take_head(HttpMessage& message, Text data, Listener& listener) {
    std::string& head = message.next_head;
    if (head.empty()) {
        data.remove_prefix(std::min(data.find_first_not_of(" \t\r\n"), data.size()));
        if (data.empty()) return data;
        if (!could_begin(data.substr(0, 1), message.response)) return stray(message, data, listener);
    }
    const bool first_line = head.find('\n') == Text::npos;
    const Text line = data.substr(0, std::min(data.find('\n'), data.size() - 1) + 1);
    head += line;
    if (first_line && !could_begin(head, message.response)) return stray(message, data, listener);

    // HTTP/0.9 has no headers, but some clients send them all the same.
    const Text next = data.substr(line.size());
    const size_t name_size = next.find_first_of(" :\n");
    const bool simple = first_line && head.back() == '\n' && lowered(head).find("http/") == Text::npos &&
                        (name_size == Text::npos || next[name_size] != ':');
    if (simple) head += "\r\n";
    if (ends_like(head, "\n\n") || ends_like(head, "\n\r\n")) {
        begin(message, listener);
    } else if (head.size() > limits::http_head) {
        message.certain |= !first_line || head.substr(0, longest_method).find(" /") != Text::npos;
        return stray(message, data, listener);
    }
    return data.substr(line.size());
}

void HttpExchange::begin(HttpMessage& message, Listener& listener) {
    message.head = std::exchange(message.next_head, {});
    message.forget_body();
    message.seen = true;
    message.certain |= message.non_http_bytes == 0;
    message.ended = false;
    message.phase = Phase::body;
    const std::string coding = coding_of(message);
    const auto [method, status, reason] = message.start_line();
    message.coded = (coding.find("gzip") != Text::npos || coding.find("deflate") != Text::npos) &&
                    !(message.response && status == "206");
    message.undecoded =
        !coding.empty() && coding != "identity" && (!message.coded || coding.find(',') != Text::npos);
    const std::string transfer = codings_in(message, "transfer-encoding");
    message.undecoded |= !transfer.empty() && transfer != "chunked" && transfer != "identity";
    listener.on_http(Event::head, message, 0);

    // RFC 9112 6.3.
    bool bodiless = false;
    bool tunnel = false;
    if (!message.response) {
        if (asked_.size() < limits::http_pipeline)
            asked_.push_back(method == "HEAD" ? HTTP_HEAD : method == "CONNECT" ? HTTP_CONNECT : HTTP_GET);
    } else {
        const bool interim = begins_like(status, "1");
        const uint8_t asked = asked_.empty() ? uint8_t{HTTP_GET} : asked_.front();
        if (!interim && !asked_.empty()) asked_.erase(asked_.begin());
        tunnel = status == "101" || (asked == HTTP_CONNECT && begins_like(status, "2"));
        bodiless = interim || tunnel || asked == HTTP_HEAD || status == "204" || status == "304";
    }
    http_parser parser;
    http_parser_init(&parser, message.response ? HTTP_RESPONSE : HTTP_REQUEST);
    memcpy(message.parser.data(), &parser, message.parser.size());

    // The library knows only some methods. After CONNECT, a client may not wait for the answer.
    const bool connects = !message.response && method == "CONNECT";
    parse(message, message.response || connects ? message.head : "GET" + message.head.substr(method.size()),
          listener, bodiless);
    if (connects) message.certain = false;
    if (tunnel) messages_[0].phase = messages_[1].phase = Phase::opaque;
}

// As far as the message's end. Returns the rest.
Text HttpExchange::parse(HttpMessage& message, Text data, Listener& listener, bool bodiless) {
    http_parser_settings settings{};
    settings.on_headers_complete = Parsing::on_headers;
    settings.on_body = Parsing::on_body;
    settings.on_message_complete = Parsing::on_end;
    Parsing parsing{message, listener, bodiless};
    http_parser parser;
    memcpy(&parser, message.parser.data(), message.parser.size());
    parser.data = &parsing;
    const size_t taken = http_parser_execute(&parser, &settings, data.data(), data.size());
    memcpy(message.parser.data(), &parser, message.parser.size());

    if (parser.http_errno == HPE_CB_body) throw std::bad_alloc();
    parsing.show();
    if (parser.http_errno == HPE_OK && taken == data.size()) return {};
    message.ended = true;
    listener.on_http(Event::end, message, 0);
    message.forget_body();
    if (parser.http_errno != HPE_PAUSED) return stray(message, data.substr(taken), listener);
    message.phase = Phase::head;
    message.inflater = nullptr;
    return data.substr(taken);
}

size_t HttpExchange::memory() const {
    size_t size = asked_.capacity();
    for (const HttpMessage& one : messages_)
        size += one.head.capacity() + one.next_head.capacity() + one.body.bytes.capacity() +
                one.body_start.capacity() + (one.inflater ? Inflater::memory : 0);
    return size;
}

}  // namespace egw::function
