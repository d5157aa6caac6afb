// Snort's rules, over packets, TCP streams and HTTP messages. A prefilter finds the few that could match, and those
// are tried in order. Whatever keeps a drop rule from being decided drops the packet.
#include "function/inspection/http_areas.hh"
#include "function/inspection/inspector.hh"

namespace egw::function {
namespace {

constexpr uint32_t anomaly_generator = 9000;

struct IdsFlowData {
    struct Direction {
        std::vector<uint32_t> early;    // the signatures that held segments have matched
        std::vector<uint32_t> message;  // and that the newest HTTP message has
        bool head_hot = false;          // its head has a pattern of a rule that reads on

        auto fields() { return std::tie(early, message, head_hot); }
    };

    std::vector<uint64_t> bits;
    std::array<Direction, 2> directions;
    uint8_t anomalies = 0;  // that have been reported

    auto fields() { return std::tie(bits, directions, anomalies); }

    size_t memory() const {
        size_t numbers = 2 * bits.capacity();
        for (const Direction& one : directions) numbers += one.early.capacity() + one.message.capacity();
        return numbers * sizeof(uint32_t);
    }
};

template <typename Item>
bool contains(const std::vector<Item>& items, const Item& item) {
    return std::find(items.begin(), items.end(), item) != items.end();
}

class Ids final : public Inspector<IdsFlowData>, private Prefilter::Listener {
public:
    using Inspector::Inspector;

    void load(Bytes given) override {
        IdsRules loaded(given);
        std::vector<MatchCount> tallies(loaded.rules.size());

        rules_ = std::move(loaded);
        tallies_ = std::move(tallies);
        checksums_ = rules_.checksums;
    }

    void describe(Json& counters) override {
        Json hits;
        for (size_t i = 0, listed = 0; i < tallies_.size() && listed < limits::reported_rules; ++i) {
            if (tallies_[i].hits == 0) continue;
            const Signature& signature = rules_.rules[i].signature;
            hits.number(format("%lu:%lu", signature.generator, signature.id), tallies_[i].hits);
            ++listed;
        }
        counters.number("loaded", rules_.rules.size()).object("rules", hits);
        describe_flows(counters);
    }

private:
    using Subject = IdsRule::Subject;
    using Input = RuleGroup::Input;

    struct MatchCount {
        uint64_t hits = 0;
        uint64_t search = 0;  // the last that found it
    };

    IdsFlowData::Direction& data() const { return flow_->data.directions[current_.from_server]; }

    void on_packet_start() override {
        budget_ = limits::matching_steps;
        passed_ = false;
        parsed_ = nullptr;
    }

    void on_release(size_t size) override {
        if (budget_ >= 0)
            budget_ = std::min<Budget>(budget_ + size * limits::steps_for_a_held_byte, limits::matching_steps);
    }

    void on_packet(bool alone) override {
        const Bytes payload = current_.datagram->payload;
        Areas areas;
        areas[Area::raw] = payload;
        begin_search();
        search_raw(Input::packets, payload);
        if (alone) search_raw(Input::data, payload);
        if (!stream().holding()) data().early.clear();
        try_candidates([&](const IdsRule& rule) {
            if (rule.subject == Subject::stream_only || !matches(rule.tests, areas, budget_)) return false;
            if (current_.datagram->is_tcp() && !contains(data().early, rule.signature.id))
                data().early.push_back(rule.signature.id);
            return true;
        });
    }

    // A rule matches the piece alone, as it would a packet; or else the stream with the piece, and not without it.
    void on_stream(Bytes piece, bool again) override {
        Window& window = stream().window;
        begin_search();
        search_raw(Input::data, to_search(window, piece.size()));
        window.has_pattern = !candidates_.empty();
        try_candidates([&](const IdsRule& rule) {
            const auto matches_in = [&](Bytes text) {
                Areas areas;
                areas[Area::raw] = text;
                return matches(rule.tests, areas, budget_);
            };
            if (again && contains(data().early, rule.signature.id)) return false;
            if (matches_in(piece)) return true;
            const std::optional<Bytes> text = rule.anchored ? window.since_mark() : Bytes(window.bytes);
            if (!text) return false;

            // An older match may hide a new one, so ever less of what is old is tried.
            for (size_t old = text->size() - piece.size(); old != 0 && matches_in(text->last(old + piece.size()));
                 old /= 2) {
                if (!matches_in(text->last(old + piece.size()).first(old))) return true;
                if (rule.anchored) break;
            }
            return false;
        });
    }

    bool on_http(HttpExchange::Event event, HttpMessage& message, size_t fresh) override {
        using Event = HttpExchange::Event;
        if (event == Event::malformed) return on_anomaly(Anomaly::malformed_http), true;
        if (budget_ < 0) return report_overrun(), false;
        if (event == Event::head) data().message.clear(), parsed_ = nullptr;
        if (event == Event::end && message.body.bytes.empty() && !data().head_hot) return true;
        budget_ -= fresh / 2 + limits::steps_for_a_message;

        begin_search();
        const bool with_head = event == Event::head || data().head_hot;
        if (with_head) {
            const Areas& areas = parts_of(message).areas;
            for (size_t area = 1; area < static_cast<size_t>(Area::client_body); ++area)
                search_http(static_cast<Area>(area), areas[static_cast<Area>(area)]);
            if (event == Event::head)
                data().head_hot = std::any_of(candidates_.begin(), candidates_.end(),
                                              [&](uint32_t index) { return rules_.rules[index].reads_on; });
        }
        parts_.form.reset();
        if (!message.body.bytes.empty()) {
            const size_t before = candidates_.size();
            const Bytes text = to_search(message.body, fresh);
            search_http(Area::file_data, text);
            if (!message.response) search_http(Area::client_body, text);
            if (!message.response && rules_.reads_forms)  // a byte may be spelled in five
                search_http(
                    Area::form,
                    text_bytes(normal_query(as_text(to_search(message.body, fresh + 4 * Prefilter::longest)))));
            message.body.has_pattern = candidates_.size() != before;
        }

        try_candidates([&](const IdsRule& rule) {
            const bool whole = message.ended && message.body.forgotten == 0;
            if ((rule.waits && !whole) || (event != Event::head && !rule.reads_on) ||
                contains(data().message, rule.signature.id))
                return false;
            const Window& window = stream().window;
            HttpAreas& parts = parts_of(message);
            std::optional<Bytes>& raw = parts.areas[Area::raw];
            raw = rule.anchored ? window.since_mark() : window.since_mark().value_or(window.bytes);
            if (event == Event::head && (!raw || raw->size() < message.head.size())) raw = text_bytes(message.head);
            budget_ -= parts.set_body(message, rule);
            if (!matches(rule.tests, parts.areas, budget_)) return false;
            data().message.push_back(rule.signature.id);
            return true;
        });
        return budget_ >= 0 && !current_.drop;
    }

    void on_anomaly(Anomaly anomaly) override {
        const auto at_stake = [&](uint32_t index) {
            const IdsRule& rule = rules_.rules[index];
            return applies(rule) && (anomaly == Anomaly::malformed_http ? rule.subject == Subject::http
                                                                        : rule.subject != Subject::packets);
        };
        constexpr const char* messages[] = {"TCP data differs from what was sent before",
                                            "too much TCP data out of order", "malformed HTTP"};
        const auto number = static_cast<size_t>(anomaly);
        report_anomaly(number + 1, messages[number],
                       std::any_of(rules_.dropping.begin(), rules_.dropping.end(), at_stake));
    }

    // Once for a flow.
    void report_anomaly(uint32_t id, const char* message, bool drop) {
        current_.drop |= drop;
        if ((flow_->data.anomalies & 1 << id) != 0) return;
        flow_->data.anomalies |= 1 << id;
        const Signature signature{anomaly_generator, id, 1, 3, std::string("\"") + message + "\"", "\"anomaly\""};
        context_.alerts.add(new_alert(context_.now, *current_.datagram, signature, drop));
    }

    // Once for a packet and a message.
    HttpAreas& parts_of(const HttpMessage& message) {
        if (std::exchange(parsed_, &message) == &message) return parts_;
        budget_ -= 2 * (message.head.size() + flow_->http.request().head.size());
        (parts_ = {}).read(message, flow_->http.request());
        return parts_;
    }

    // While a window has no rule's pattern, only its end can have gained one.
    static Bytes to_search(const Window& window, size_t fresh) {
        const Bytes bytes = window.bytes;
        return window.has_pattern ? bytes : bytes.last(std::min(bytes.size(), fresh + Prefilter::longest - 1));
    }

    void begin_search() {
        ++searches_;
        candidates_.clear();
    }

    bool wants(uint32_t index) const override { return tallies_[index].search != searches_; }
    void found(uint32_t index) override {
        tallies_[index].search = searches_;
        if (applies(rules_.rules[index])) candidates_.push_back(index);
    }
    void search(uint64_t group_key, Bytes text) {
        if (budget_ >= 0) rules_.search(group_key, text, *this, budget_);
    }

    void search_raw(Input subject, Bytes text) {
        using IndexedBy = RuleGroup::IndexedBy;
        const FlowKey& key = current_.datagram->key;
        const uint16_t protocol = is_icmp(key.protocol) ? RuleScope::any_icmp : key.protocol;
        search(RuleGroup::key(subject, Area::raw, RuleScope::any_protocol, IndexedBy::nothing, 0), text);
        search(RuleGroup::key(subject, Area::raw, protocol, IndexedBy::nothing, 0), text);
        search(RuleGroup::key(subject, Area::raw, protocol, IndexedBy::destination_port, key.destination_port),
               text);
        search(RuleGroup::key(subject, Area::raw, protocol, IndexedBy::source_port, key.source_port), text);
        if (flow_->http.seen())
            search(RuleGroup::key(subject, Area::raw, protocol, IndexedBy::http, current_.from_server), text);
    }

    void search_http(Area area, const std::optional<Bytes>& text) {
        if (text)
            search(
                RuleGroup::key(Input::http, area, protocol::tcp, RuleGroup::IndexedBy::http, current_.from_server),
                *text);
    }

    // By its header and its `flow`.
    bool applies(const IdsRule& rule) const {
        const auto allows = [](IdsRule::Choice choice, bool fact) {
            return choice == IdsRule::Choice::either || (choice == IdsRule::Choice::yes) == fact;
        };
        const auto covers = [&](const FlowKey& key) {
            return ((rule.any_http_port && flow_->http.seen()) || rules_.sets.has_ports(rule.scope, key)) &&
                   rules_.sets.has_hosts(rule.scope, key);
        };
        const FlowKey& key = current_.datagram->key;
        return allows(rule.from_server, current_.from_server) && allows(rule.established, current_.established) &&
               (covers(key) || (rule.both_ways && covers(key.reversed())));
    }

    template <typename Matches>
    void try_candidates(Matches matches) {
        if (budget_ < 0) return report_overrun();
        std::sort(candidates_.begin(), candidates_.end());
        bool undecided_drop = false;
        for (const uint32_t index : candidates_) {
            const IdsRule& rule = rules_.rules[index];
            const bool possible = !passed_ &&
                                  std::all_of(rule.checks.begin(), rule.checks.end(),
                                              [&](const Check& one) { return one.holds(*current_.datagram); }) &&
                                  std::all_of(rule.flow_bits.begin(), rule.flow_bits.end(),
                                              [&](const FlowBits& one) { return one.allow(flow_->data.bits); });
            if (possible && budget_ >= 0 && matches(rule) && budget_ >= 0) act(index);
            undecided_drop |= possible && budget_ < 0 && rule.action == IdsRule::Action::drop;
        }
        if (budget_ < 0) report_anomaly(4, "matching took too long", undecided_drop);
    }

    // Not even the search has finished, so any rule might have matched.
    void report_overrun() {
        const auto at_stake = [&](uint32_t index) { return applies(rules_.rules[index]); };
        if (!current_.drop)
            report_anomaly(4, "matching took too long",
                           std::any_of(rules_.dropping.begin(), rules_.dropping.end(), at_stake));
    }

    void act(uint32_t index) {
        const IdsRule& rule = rules_.rules[index];
        bool alert = !rule.silent && rule.action != IdsRule::Action::pass;
        for (const Threshold& threshold : rule.thresholds) {
            using Kind = Threshold::Kind;
            const uint32_t count = count_match(rule, threshold);
            if (threshold.kind == Kind::detection_filter && count <= threshold.count) return;
            alert &= threshold.kind == Kind::limit  ? count <= threshold.count
                     : threshold.kind == Kind::each ? count % threshold.count == 0
                                                    : threshold.kind != Kind::both || count == threshold.count;
        }
        ++tallies_[index].hits;
        for (const FlowBits& change : rule.flow_bits) change.apply(flow_->data.bits);
        passed_ = rule.action == IdsRule::Action::pass;
        const bool drop = rule.action == IdsRule::Action::drop;
        current_.drop |= drop;
        if (alert) context_.alerts.add(new_alert(context_.now, *current_.datagram, rule.signature, drop));
    }

    uint32_t count_match(const IdsRule& rule, const Threshold& threshold) {
        const FlowKey& flow = current_.datagram->key;
        const Address host = threshold.by_source ? flow.source() : flow.destination();
        const std::array<uint64_t, 4> key{host.high, host.low,
                                          host.version << 8 | static_cast<uint8_t>(threshold.kind),
                                          uint64_t{rule.signature.generator} << 32 | rule.signature.id};
        uint32_t& count = counts_.find_or_put(key, context_.now + threshold.seconds * second).value;
        return count += count != UINT32_MAX;
    }

    IdsRules rules_;
    std::vector<MatchCount> tallies_;
    std::vector<uint32_t> candidates_;
    uint64_t searches_ = 0;
    Budget budget_ = 0;
    HttpAreas parts_;
    const HttpMessage* parsed_ = nullptr;  // whose parts those are
    bool passed_ = false;                  // by a `pass` rule
    Table<std::array<uint64_t, 4>, uint32_t> counts_{context_, context_.setup.capacity / 4 + 1};
};

}  // namespace

extern const Kind ids_kind{"ids", make<Ids>, limits::packet_size, true, true};

}  // namespace egw::function
