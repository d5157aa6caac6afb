// Snort's and Suricata's rules, over packets, TCP streams, HTTP messages and names. A prefilter finds the few that
// could match, and those are tried in order. Whatever keeps a drop rule from being decided drops the packet.
#include "function/inspection/candidates.hh"
#include "function/inspection/http_areas.hh"
#include "function/inspection/literal.hh"
#include "function/inspection/tls_inspector.hh"
#include "function/inspection/watched_rules.hh"

namespace egw::function {
namespace {

constexpr uint32_t anomaly_generator = 9000;

struct IdsFlowData {
    struct Direction {
        std::vector<uint32_t> early;    // the signatures that held segments have matched
        std::vector<uint32_t> decided;  // and those that the newest HTTP message has matched, or never can
        WatchedRules in_stream;
        WatchedRules in_plaintext;
        WatchedRules in_message;
        std::array<uint8_t, 2>
            applications{};  // that the flow had at the last piece of the stream, and of the plaintext

        auto fields() { return std::tie(early, decided, in_stream, in_plaintext, in_message, applications); }
    };

    std::vector<uint64_t> bits;
    std::array<Direction, 2> directions;
    uint8_t anomalies = 0;    // that have been reported
    std::string dns_message;  // so far
    std::optional<Boxed<TlsFlow>> tls;
    bool unreadable = false;
    bool passed = false;  // by a `pass` rule of Suricata's

    auto fields() { return std::tie(bits, directions, anomalies, dns_message, tls, unreadable, passed); }

    void forget_streams() {
        for (Direction& one : directions) one.in_stream = one.in_plaintext = one.in_message = {};
        if (tls && !(*tls)->awaits_keys()) tls.reset();
    }

    size_t memory() const {
        size_t size = bits.capacity() * sizeof(uint64_t) + dns_message.capacity() + (tls ? (*tls)->memory() : 0);
        for (const Direction& one : directions) {
            size += (one.early.capacity() + one.decided.capacity()) * sizeof(uint32_t) + one.in_stream.memory() +
                    one.in_plaintext.memory() + one.in_message.memory();
        }
        return size;
    }
};

template <typename Item>
bool contains(const std::vector<Item>& items, const Item& item) {
    return std::find(items.begin(), items.end(), item) != items.end();
}

class Ids final : public TlsInspector<IdsFlowData> {
public:
    using TlsInspector::TlsInspector;

    void load(Bytes given) override {
        IdsRules loaded(given);
        std::vector<uint64_t> hits(loaded.rules.size());
        candidates_.reserve(loaded.rules.size());

        rules_ = std::move(loaded);
        hits_ = std::move(hits);
        checksums_ = rules_.checksums;
        policy_ = rules_.unreadable_tls;
    }

    void describe(Json& counters) override {
        Json hits;
        for (size_t i = 0, listed = 0; i < hits_.size() && listed < limits::reported_rules; ++i) {
            if (hits_[i] == 0) continue;
            const Signature& signature = rules_.rules[i].signature;
            hits.number(format("%lu:%lu", signature.generator, signature.id), hits_[i]);
            ++listed;
        }
        counters.number("loaded", rules_.rules.size()).object("rules", hits);
        describe_flows(counters);
        describe_tls(counters);
    }

private:
    using Subject = IdsRule::Subject;
    using Input = RuleGroup::Input;
    using Event = HttpExchange::Event;

    IdsFlowData::Direction& data() const { return flow_->data.directions[current_.from_server]; }

    void begin_search() {
        candidates_.begin({current_.datagram->key, current_.from_server, current_.established, applications(),
                           current_.plaintext != nullptr});
    }

    bool matches(const IdsRule& rule, Bytes raw, Area named = Area::raw, Bytes name = {}) {
        RawAreas areas(raw, named, name);
        return match(rule.tests, areas, budget_) == Match::yes;
    }

    void on_packet_start() override {
        budget_ = limits::matching_steps;
        passed_ = has_seen_whole_body_ = false;
    }

    void on_release(size_t size) override {
        if (budget_ >= 0 && budget_ < limits::matching_steps)
            budget_ = std::min<Budget>(budget_ + size * limits::steps_for_a_held_byte, limits::matching_steps);
    }

    void on_packet(bool alone) override {
        const Datagram& datagram = *current_.datagram;
        begin_search();
        candidates_.search_raw(Input::packets, datagram.payload);
        if (alone && !datagram.payload.empty()) candidates_.search_raw(Input::data, datagram.payload);
        if (!stream().holding()) data().early.clear();
        try_candidates([&](uint32_t /*index*/, const IdsRule& rule) {
            if (rule.subject == Subject::stream_only || !matches(rule, datagram.payload)) return false;
            if (datagram.is_tcp() && !contains(data().early, rule.signature.id))
                data().early.push_back(rule.signature.id);
            return true;
        });
        if (!datagram.is_tcp() && (applications() & application::dns) != 0) on_dns_message(datagram.payload);
    }

    // on_packet has had this packet, but could not yet try the rules for its protocol.
    void on_recognised(uint8_t recognised) override {
        begin_search();
        candidates_.search_raw(Input::packets, current_.datagram->payload);
        try_candidates([&](uint32_t /*index*/, const IdsRule& rule) {
            const auto needs_it = [&](const Check& one) {
                return one.field == Check::Field::applications && (one.mask & recognised) != 0;
            };
            return std::any_of(rule.checks.begin(), rule.checks.end(), needs_it) &&
                   matches(rule, current_.datagram->payload);
        });
    }

    void on_dns_message(Bytes message) {
        dns::for_each_question(
            message, [&](const std::string& name, uint16_t /*type*/) { on_name(Area::dns_query, name, message); });
    }

    void on_server_name(Text name) override {
        flow_->applications |= application::tls;
        on_name(Area::server_name, name, current_.datagram->payload);
    }

    void on_name(Area area, Text name, Bytes raw) {
        budget_ -= name.size() + limits::steps_for_a_name;
        begin_search();
        candidates_.search_area(Input::name, area, text_bytes(name));
        try_candidates(
            [&](uint32_t /*index*/, const IdsRule& rule) { return matches(rule, raw, area, text_bytes(name)); });
    }

    // A rule matches the piece alone, as it would a packet; or else the stream with the piece, and not without it.
    void on_stream(Bytes piece, bool again) override {
        const Window& stream = window();
        WatchedRules& watched = current_.plaintext != nullptr ? data().in_plaintext : data().in_stream;
        begin_search();
        candidates_.search_raw(Input::data, watched.is_for(rules_.digest + applications())
                                                ? unsearched(stream, piece.size())
                                                : stream.bytes);
        watched.remove_if(
            [&](const auto& one) { return one.seen_at + limits::stream_window < stream.end() - piece.size(); });
        for (const uint32_t index : candidates_.found) watched.add(index, stream.end());
        for (const auto& one : watched.entries) candidates_.add(one.rule);
        const uint8_t before = std::exchange(data().applications[current_.plaintext != nullptr], applications());
        try_candidates([&](uint32_t /*index*/, const IdsRule& rule) {
            if (again && contains(data().early, rule.signature.id)) return false;
            const std::optional<Bytes> text = rule.anchored ? stream.since_mark() : Bytes(stream.bytes);
            if (matches(rule, piece)) return true;
            if (!text) return false;
            if (before != applications() && !candidates_.applied_with(rule, before)) return matches(rule, *text);

            // An older match may hide a new one, so ever less of what is old is tried.
            for (size_t old = text->size() - piece.size();
                 old != 0 && matches(rule, text->last(old + piece.size())); old /= 2) {
                if (!matches(rule, text->last(old + piece.size()).first(old))) return true;
                if (rule.anchored) break;
            }
            return false;
        });
        if ((applications() & application::dns) != 0 && !current_.from_server && current_.plaintext == nullptr)
            dns::for_each_message(flow_->data.dns_message, piece, [&](Bytes message) { on_dns_message(message); });
    }

    // With enough of what is older for a pattern that began there.
    static Bytes unsearched(const Window& window, size_t fresh) {
        return Bytes(window.bytes).last(std::min(window.bytes.size(), fresh + Prefilter::longest - 1));
    }

    size_t body_window() const override {
        return rules_.reads_bodies && has_memory_to_spare() ? limits::body_window : limits::stream_window;
    }

    // Each piece of a body is tried with the few kilobytes before it, so that a drop comes early. All that is kept
    // of the body is tried when it ends, and before any of it is forgotten.
    bool on_http(Event event, HttpMessage& message, size_t fresh) override {
        if (event == Event::malformed) return on_anomaly(Anomaly::malformed_http), true;
        if (event == Event::body && message.undecoded && current_.plaintext != nullptr)
            report_unreadable("HTTP in TLS, with a content coding that is not decoded");
        WatchedRules& watched = data().in_message;
        if (event == Event::head) data().decided.clear(), watched = {};
        if (budget_ < 0) return report_overrun(), false;
        budget_ -= fresh / 2 + limits::steps_for_a_message;
        const Window& body = message.body;
        const bool whole = event == Event::body_full || event == Event::end;
        if (whole && !std::exchange(has_seen_whole_body_, true))
            budget_ += body.bytes.size() * limits::steps_for_a_held_byte;

        HttpAreas areas(message, flow_->http.request(), budget_);
        begin_search();
        const bool searched = watched.is_for(rules_.digest);
        if (!searched) search_head(areas, watched);
        if (!searched || fresh != 0) search_body(message, searched ? fresh : body.bytes.size(), watched);
        if (event == Event::body_full || (whole && body.forgotten != 0)) rule_out_by_body(areas, watched);
        if (!whole) areas.show_newest(fresh + limits::stream_window);

        candidates_.clear();
        for (const auto& one : watched.entries) {
            if (whole || one.seen_at + limits::stream_window >= body.end() - fresh) candidates_.add(one.rule);
        }
        try_candidates([&](uint32_t index, const IdsRule& rule) {
            if (contains(data().decided, rule.signature.id)) return false;
            WatchedRules::Entry& entry = watched.add(index, 0);
            areas.raw = rule.anchored ? window().since_mark() : window().since_mark().value_or(window().bytes);
            if (event == Event::head && (!areas.raw || areas.raw->size() < message.head.size()))
                areas.raw = text_bytes(message.head);
            if (event != Event::head && lacks_raw_content(rule, areas.raw.value_or(Bytes()), entry)) return false;
            areas.asked_past_head = false;
            const Match result =
                entry.matched_at && event == Event::end ? Match::yes : match(rule.tests, areas, budget_);
            if (result == Match::so_far && event == Event::body_full) entry.matched_at = body.end();
            if (result == Match::yes) data().decided.push_back(rule.signature.id);
            if (result == Match::yes || (!entry.matched_at && !areas.asked_past_head)) entry.settled = true;
            return result == Match::yes;
        });
        watched.remove_if([&](const auto& one) {
            return one.settled || (one.seen_at < body.forgotten && !one.in_start && !one.matched_at);
        });
        return budget_ >= 0 && !current_.drop;
    }

    // It spares such a rule a search of the whole window for each packet.
    bool lacks_raw_content(const IdsRule& rule, Bytes raw, WatchedRules::Entry& entry) {
        if (!rule.raw_content || entry.raw_searched == WatchedRules::to_the_end) return false;
        const Test& content = rule.tests[*rule.raw_content];
        const uint64_t fresh = std::min<uint64_t>(window().end() - entry.raw_searched, raw.size());
        const Bytes text = raw.last(std::min(fresh + content.pattern.size(), raw.size()));
        const bool found = find_literal(text, content.pattern, content.options != 0, budget_).has_value();
        entry.raw_searched = found ? WatchedRules::to_the_end : window().end();
        return !found;
    }

    void search_head(HttpAreas& areas, WatchedRules& watched) {
        for (size_t number = 1; number < area_count; ++number) {
            const auto area = static_cast<Area>(number);
            if (is_body(area) || !candidates_.has_rules_for(Input::http, area)) continue;
            if (const std::optional<AreaText> text = areas.text_of(area))
                candidates_.search_area(Input::http, area, text->rest);
        }
        for (const uint32_t index : candidates_.found) watched.add(index, WatchedRules::to_the_end);
        candidates_.clear();
    }

    void search_body(const HttpMessage& message, size_t fresh, WatchedRules& watched) {
        const Window& body = message.body;
        if (body.bytes.empty()) return;
        candidates_.search_area(Input::http, Area::file_data, unsearched(body, fresh));
        if (!message.response) candidates_.search_area(Input::http, Area::client_body, unsearched(body, fresh));
        if (!message.response &&
            candidates_.has_rules_for(Input::http, Area::form)) {  // a byte may be spelled in five
            const std::string form = normal_query(as_text(unsearched(body, fresh + 4 * Prefilter::longest)));
            candidates_.search_area(Input::http, Area::form, text_bytes(form));
        }
        for (const uint32_t index : candidates_.found)
            watched.add(index, body.end()).in_start |= body.end() - fresh < limits::body_start;
    }

    // What a rule says that a body lacks must be lacking in the bytes that are forgotten too.
    void rule_out_by_body(HttpAreas& areas, WatchedRules& watched) {
        for (auto& one : watched.entries) {
            if (one.matched_at && body_refutes(rules_.rules[one.rule].tests, areas, one.matched_at, budget_))
                one.matched_at = std::nullopt;
        }
        for (const uint32_t index : rules_.needing_whole_body) {
            const IdsRule& rule = rules_.rules[index];
            if (candidates_.applies(rule) && !contains(data().decided, rule.signature.id) &&
                body_refutes(rule.tests, areas, std::nullopt, budget_))
                data().decided.push_back(rule.signature.id);
        }
    }

    // Whether a drop rule with such a subject is for this packet.
    template <typename IsAtStake>
    bool could_drop(IsAtStake is_at_stake) {
        begin_search();
        return !flow_->data.passed &&
               std::any_of(rules_.dropping.begin(), rules_.dropping.end(), [&](uint32_t index) {
                   return is_at_stake(rules_.rules[index].subject) && candidates_.applies(rules_.rules[index]);
               });
    }

    void on_anomaly(Anomaly anomaly) override {
        constexpr const char* messages[] = {"TCP data differs from what was sent before",
                                            "too much TCP data out of order", "malformed HTTP"};
        const bool of_http = anomaly == Anomaly::malformed_http;
        const bool hides_tls = !of_http && flow_->encrypted && policy() == UnreadableTls::block;
        const auto number = static_cast<size_t>(anomaly);
        report_anomaly(number + 1, messages[number], hides_tls || could_drop([&](Subject subject) {
                                                         return of_http ? subject == Subject::http
                                                                        : subject != Subject::packets;
                                                     }));
    }

    // Not even the search has finished, so any rule might have matched.
    void report_overrun() {
        if (!current_.drop) report_anomaly(4, "matching took too long", could_drop([](Subject) { return true; }));
    }

    void on_unreadable(const char* why) override { alert_once(5, why, policy() == UnreadableTls::block); }

    void report_anomaly(uint32_t id, const char* message, bool drop) {
        current_.drop |= drop;
        alert_once(id, message, drop);
    }

    // For a flow.
    void alert_once(uint32_t id, const char* message, bool blocked) {
        if ((flow_->data.anomalies & 1 << id) != 0) return;
        flow_->data.anomalies |= 1 << id;
        const Signature signature{anomaly_generator, id, 1, 3, std::string("\"") + message + "\"", "\"anomaly\""};
        context_.alerts.add(new_alert(context_.now, *current_.datagram, signature, blocked));
    }

    template <typename Matches>
    void try_candidates(Matches matches) {
        if (budget_ < 0) return report_overrun();
        std::sort(candidates_.found.begin(), candidates_.found.end());
        bool undecided_drop = false;
        for (const uint32_t index : candidates_.found) {
            const IdsRule& rule = rules_.rules[index];
            const bool possible =
                !passed_ && !flow_->data.passed &&
                std::all_of(rule.checks.begin(), rule.checks.end(),
                            [&](const Check& one) { return one.holds(*current_.datagram, applications()); }) &&
                std::all_of(rule.flow_bits.begin(), rule.flow_bits.end(),
                            [&](const FlowBits& one) { return one.allow(flow_->data.bits); });
            if (possible && budget_ >= 0 && matches(index, rule) && budget_ >= 0) act(index);
            undecided_drop |= possible && budget_ < 0 && rule.action == IdsRule::Action::drop;
        }
        if (budget_ < 0) report_anomaly(4, "matching took too long", undecided_drop);
    }

    void act(uint32_t index) {
        const IdsRule& rule = rules_.rules[index];
        bool alert =
            !rule.silent && (rule.action == IdsRule::Action::alert || rule.action == IdsRule::Action::drop);
        for (const Threshold& threshold : rule.thresholds) {
            using Kind = Threshold::Kind;
            const uint32_t count = count_match(rule, threshold);
            if (threshold.kind == Kind::detection_filter && count <= threshold.count) return;
            alert &= threshold.kind == Kind::limit  ? count <= threshold.count
                     : threshold.kind == Kind::each ? count % threshold.count == 0
                                                    : threshold.kind != Kind::both || count == threshold.count;
        }
        ++hits_[index];
        for (const FlowBits& change : rule.flow_bits) change.apply(flow_->data.bits);
        passed_ = rule.action == IdsRule::Action::pass;
        flow_->data.passed = rule.action == IdsRule::Action::pass_flow;
        const bool drop = rule.action == IdsRule::Action::drop;
        current_.drop |= drop;
        if (alert) context_.alerts.add(new_alert(context_.now, *current_.datagram, rule.signature, drop));
    }

    uint32_t count_match(const IdsRule& rule, const Threshold& threshold) {
        using Track = Threshold::Track;
        const FlowKey& flow = current_.datagram->key;
        FlowKey tracked;
        if (threshold.track == Track::source) tracked = FlowKey::between(flow.source(), {});
        if (threshold.track == Track::destination) tracked = FlowKey::between(flow.destination(), {});
        if (threshold.track == Track::both)
            tracked = FlowKey::between(flow.source(), flow.destination()).either_way();
        if (threshold.track == Track::flow) tracked = flow.either_way();
        const Counted key{tracked, rule.signature.generator, rule.signature.id,
                          static_cast<uint64_t>(threshold.kind)};
        uint32_t& count = counts_.find_or_put(key, context_.now + threshold.seconds * second).value;
        return count += count != UINT32_MAX;
    }

    struct Counted {
        FlowKey tracked;
        uint32_t generator = 0;
        uint32_t id = 0;
        uint64_t kind = 0;

        auto fields() { return std::tie(tracked, generator, id, kind); }
    };

    IdsRules rules_;
    std::vector<uint64_t> hits_;
    Budget budget_ = 0;
    Candidates candidates_{rules_, budget_};
    bool passed_ = false;               // by a `pass` rule
    bool has_seen_whole_body_ = false;  // the packet in hand, whose budget has then grown
    Table<Counted, uint32_t> counts_{context_, context_.setup.capacity / 4 + 1};
};

}  // namespace

extern const Kind ids_kind{"ids", make<Ids>, limits::packet_size, true, true, 3};

}  // namespace egw::function
