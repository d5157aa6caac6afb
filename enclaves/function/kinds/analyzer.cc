// Reads HTTP, DNS, FTP, SSH and the start of IRC. Their events feed the detectors, and can be logged. DNS is known
// by its port, and the others by what they say.
#include "function/inspection/detectors.hh"
#include "function/inspection/inspector.hh"

namespace egw::function {
namespace {

constexpr uint32_t analyzer_generator = 9001;
constexpr uint16_t ftp_port = 21;
constexpr size_t longest_line = 512, opening_lines = 8, magic_size = 16;

struct AnalyzerRules {
    CookieHijacking::Rules cookies;
    DnsTunnelling::Rules dns;
    TrojanSequence::Rules trojan;
    bool log_http = false;
    bool log_dns = false;
    bool log_ftp = false;
    bool log_ssh = false;
    bool checksums = true;

    auto fields() { return std::tie(cookies, dns, trojan, log_http, log_dns, log_ftp, log_ssh, checksums); }
};

struct AnalyzerFlowData {
    enum class ApplicationProtocol : uint8_t { unknown, greeted, ftp, done };

    ApplicationProtocol talk = ApplicationProtocol::unknown;
    uint8_t lines = 0;                      // while it is unknown
    std::array<std::string, 2> unfinished;  // a line, or a DNS message
    std::array<std::string, 2> ssh_versions;
    uint8_t asked = 0;  // the kind of file that FTP's RETR or the newest HTTP response has named
    bool sniffed = false;

    auto fields() { return std::tie(talk, lines, unfinished, ssh_versions, asked, sniffed); }
    void forget_streams() {}
    size_t memory() const { return unfinished[0].capacity() + unfinished[1].capacity(); }
};

uint8_t kind_of_name(Text name) {
    const auto among = [&](std::initializer_list<Text> endings) {
        return std::any_of(endings.begin(), endings.end(), [&](Text ending) { return ends_like(name, ending); });
    };
    return among({".exe", ".dll", ".msi", ".scr"})         ? TrojanSequence::exe
           : among({".zip", ".rar", ".7z", ".gz", ".tgz"}) ? TrojanSequence::zip
           : among({".html", ".htm"})                      ? TrojanSequence::html
                                                           : 0;
}

uint8_t kind_of_content(Text start) {
    if (start.substr(0, 2) == "MZ" || start.substr(0, 4) == "\177ELF") return TrojanSequence::exe;
    if (start.substr(0, 4) == "PK\3\4") return TrojanSequence::zip;
    return begins_like(trimmed(start), "<!doctype html") || begins_like(trimmed(start), "<html")
               ? TrojanSequence::html
               : 0;
}

class Analyzer final : public Inspector<AnalyzerFlowData> {
public:
    using Inspector::Inspector;

    void load(Bytes given) override {
        auto loaded = decode<AnalyzerRules>(given);
        expect(std::max({loaded.cookies.memory, loaded.dns.period, loaded.trojan.period}) < latest_time);
        rules_ = std::move(loaded);
        checksums_ = rules_.checksums;
    }

    void describe(Json& counters) override {
        Json events;
        for (size_t i = 0; i < events_.size(); ++i) events.number(protocols[i], events_[i]);
        describe_flows(counters.object("events", events));
    }

private:
    using ApplicationProtocol = AnalyzerFlowData::ApplicationProtocol;
    enum Protocol : uint8_t { http, dns, ftp, ssh, irc };
    static constexpr const char* protocols[] = {"http", "dns", "ftp", "ssh", "irc"};

    template <typename Describe>
    void note_event(Protocol protocol, bool log, Describe describe) {
        ++events_[protocol];
        if (log)
            context_.alerts.add(new_event(context_.now, protocols[protocol], *current_.datagram)
                                    .object(protocols[protocol], describe()));
    }

    void respond(Response response, uint32_t id, const char* message, const std::optional<Json>& finding,
                 bool alert = true) {
        if (!finding) return;
        current_.drop |= response == Response::drop;
        const Signature signature{analyzer_generator, id, 1, 1, std::string("\"") + message + "\"", "\"analyzer\""};
        if (alert)
            context_.alerts.add(new_alert(context_.now, *current_.datagram, signature, response == Response::drop)
                                    .object("detail", *finding));
    }

    void record_trojan_step(const Address& host, uint8_t event) {
        if (event != 0)
            respond(rules_.trojan.response, 3, "Trojan sequence", trojans_.see(rules_.trojan, host, event));
    }

    void on_packet(bool /*alone*/) override {
        const FlowKey& key = current_.datagram->key;
        if (key.protocol == protocol::udp && key.destination_port == function::dns::port)
            read_dns(current_.datagram->payload);
    }

    // It can decide nothing about such a flow, and a detector's `drop` is no promise about every byte.
    void on_anomaly(Anomaly /*anomaly*/) override {}

    void on_stream(Bytes piece, bool /*again*/) override {
        AnalyzerFlowData& data = flow_->data;
        std::string& unfinished = data.unfinished[current_.from_server];
        if (clients_key().destination_port == function::dns::port) {
            if (!current_.from_server)
                function::dns::for_each_message(unfinished, piece, [&](Bytes message) { read_dns(message); });
            return;
        }
        if (flow_->http.seen()) data.talk = ApplicationProtocol::done;
        for (Text rest = as_text(piece); data.talk != ApplicationProtocol::done && !rest.empty();) {
            const size_t size = rest.size();
            const Text part = take_until(rest, '\n');
            unfinished.append(part.substr(0, longest_line - unfinished.size()));
            if (part.size() != size) read_line(trimmed(std::exchange(unfinished, {})));
        }
    }

    void read_dns(Bytes message) {
        function::dns::for_each_question(message, [&](const std::string& name, uint16_t type) {
            note_event(dns, rules_.log_dns, [&] {
                return Json()
                    .text("type", "query")
                    .number("id", message.u16(0))
                    .text("rrname", name)
                    .number("rrtype", type);
            });
            bool first = false;
            const std::optional<Json> finding =
                tunnels_.see(rules_.dns, current_.datagram->key.source(), lowered(name), first);
            respond(rules_.dns.response, 2, "DNS tunnelling", finding, first);
        });
    }

    void read_line(Text line) {
        AnalyzerFlowData& data = flow_->data;
        const FlowKey key = clients_key();
        const bool from_server = current_.from_server;
        if (line.substr(0, 4) == "SSH-") {  // RFC 4253 4.2
            data.ssh_versions[from_server] = line;
            if (data.ssh_versions[!from_server].empty()) return;
            data.talk = ApplicationProtocol::done;
            note_event(ssh, rules_.log_ssh, [&] {
                return Json().text("client", data.ssh_versions[0]).text("server", data.ssh_versions[1]);
            });
            return record_trojan_step(key.destination(), TrojanSequence::ssh);
        }
        if (data.talk == ApplicationProtocol::unknown && from_server && begins_like(line, "220"))
            data.talk = ApplicationProtocol::greeted;
        if (key.destination_port == ftp_port ||
            (data.talk == ApplicationProtocol::greeted && !from_server && begins_like(line, "user ")))
            data.talk = ApplicationProtocol::ftp;
        if (data.talk == ApplicationProtocol::ftp) return read_ftp(line);
        if (!from_server && begins_like(line, "nick ")) {  // RFC 2812 3.1.2
            data.talk = ApplicationProtocol::done;
            ++events_[irc];
            return record_trojan_step(key.source(), TrojanSequence::irc);
        }
        if ((data.talk == ApplicationProtocol::unknown || !from_server) && ++data.lines == opening_lines)
            data.talk = ApplicationProtocol::done;
    }

    // RFC 959. A file is being sent once the server has answered RETR with 125 or 150.
    void read_ftp(Text line) {
        uint8_t& asked = flow_->data.asked;
        if (current_.from_server) {
            if (begins_like(line, "150") || begins_like(line, "125"))
                record_trojan_step(clients_key().source(), std::exchange(asked, 0));
            if (begins_like(line, "4") || begins_like(line, "5")) asked = 0;
            return;
        }
        const Text command = take_until(line, ' ');
        if (begins_like(command, "retr")) asked = kind_of_name(line);
        note_event(ftp, rules_.log_ftp, [&] {
            return Json().text("command", command).text("command_data", begins_like(command, "pass") ? "" : line);
        });
    }

    bool on_http(HttpExchange::Event event, HttpMessage& message, size_t /*fresh*/) override {
        using Event = HttpExchange::Event;
        AnalyzerFlowData& data = flow_->data;
        if (event == Event::head && !message.response) read_request(message);
        if (!message.response) return false;
        if (event == Event::head) {
            const Text uri = flow_->http.request().start_line()[1];
            data.sniffed = !begins_like(message.start_line()[1], "2");
            data.asked = kind_of_name(normal_uri(uri.substr(0, uri.find('?'))));
            if (begins_like(find_field(message.headers(), "content-type").value_or(""), "text/html"))
                data.asked = TrojanSequence::html;
        }
        const Text body = as_text(message.body.bytes);
        if (!data.sniffed && (body.size() >= magic_size || (event == Event::end && !body.empty()))) {
            data.sniffed = true;
            const uint8_t kind = kind_of_content(body);
            record_trojan_step(clients_key().source(), kind != 0 ? kind : data.asked);
        }
        return !data.sniffed;
    }

    void read_request(const HttpMessage& request) {
        const FlowKey& key = current_.datagram->key;
        const std::string site =
            lowered(find_field(request.headers(), "host").value_or(to_text(key.destination())));
        const Text agent = find_field(request.headers(), "user-agent").value_or("");
        note_event(http, rules_.log_http, [&] {
            const std::array<Text, 3> line = request.start_line();
            return Json()
                .text("hostname", site)
                .text("url", line[1])
                .text("http_user_agent", agent)
                .text("http_method", line[0]);
        });
        std::string cookies;
        normal_headers(request.headers(), cookies);
        respond(rules_.cookies.response, 1, "cookie hijacking",
                sessions_.see(rules_.cookies, key.source(), site, agent, cookies));
    }

    AnalyzerRules rules_;
    std::array<uint64_t, std::size(protocols)> events_{};
    CookieHijacking sessions_{context_};
    DnsTunnelling tunnels_{context_};
    TrojanSequence trojans_{context_};
};

}  // namespace

extern const Kind analyzer_kind{"analyzer", make<Analyzer>, limits::packet_size, true, true, 3};

}  // namespace egw::function
