// The IDS's rules as the tenant's tool compiles them, and the search for those that a packet could match.
#pragma once

#include "common/flat_map.hh"
#include "function/alerts.hh"
#include "function/inspection/address_index.hh"
#include "function/inspection/flow_bits.hh"
#include "function/inspection/matcher.hh"
#include "function/inspection/prefilter.hh"
#include "function/rule_scope.hh"

namespace egw::function {

// Whether a number from the packet's headers, under a mask, lies in a range.
struct Check {
    enum class Field : uint8_t {
        payload_size,
        hop_limit,
        traffic_class,
        identification,
        protocol,
        tcp_flags,
        sequence,
        acknowledgement,
        window,
        icmp_type,
        icmp_code,
        icmp_id,
        icmp_sequence,
        applications,  // of its flow
    };

    Field field = Field::payload_size;
    uint32_t mask = 0;
    uint32_t least = 0;
    uint32_t most = 0;
    bool negated = false;

    auto fields() { return std::tie(field, mask, least, most, negated); }

    bool holds(const Datagram& datagram, uint8_t applications) const;
};

// Counts a rule's matches.
struct Threshold {
    enum class Kind : uint8_t {
        detection_filter,  // it matches only past the count
        limit,             // it alerts only up to the count
        each,              // at each multiple
        both,              // at the count alone
    };

    enum class Track : uint8_t { destination, source, both, rule, flow };

    Kind kind = Kind::detection_filter;
    Track track = Track::destination;
    uint32_t count = 1;
    uint32_t seconds = 0;

    auto fields() { return std::tie(kind, track, count, seconds); }
};

struct IdsRule {
    enum class Action : uint8_t { pass, alert, drop, pass_flow };
    enum class Choice : uint8_t { either, yes, no };

    // What it is tried on.
    enum class Subject : uint8_t {
        packets,
        data,         // packets, and the streams that they make
        stream_only,  // only what TCP has put in order
        http,
        name,  // one that DNS asks for, or that a TLS client asks for
    };

    Signature signature;
    Action action = Action::alert;
    bool silent = false;
    RuleScope scope;
    bool both_ways = false;
    bool any_http_port = false;
    Choice from_server = Choice::either;
    Choice established = Choice::either;
    Subject subject = Subject::data;
    bool anchored = false;  // it counts from the start or to the end of the raw data
    std::array<bool, 3> reserved{};
    std::vector<Check> checks;
    std::vector<FlowBits> flow_bits;
    std::vector<Threshold> thresholds;
    std::vector<Test> tests;
    std::optional<uint8_t> fast_pattern;  // the content by which it is found
    std::optional<uint8_t> raw_content;   // of an HTTP rule: the longest that the stream itself must have

    auto fields() {
        return std::tie(signature, action, silent, scope, both_ways, any_http_port, from_server, established,
                        subject, anchored, reserved, checks, flow_bits, thresholds, tests, fast_pattern);
    }
};

// Each rule is filed by its subject, by the area of its fast pattern, and by protocol and ports where it has few.
struct RuleGroup {
    enum class IndexedBy : uint8_t { nothing, destination_port, source_port, http, direction, application };
    enum class Input : uint8_t { packets, data, http, name };

    static constexpr uint64_t key(Input subject, Area area, uint16_t protocol, IndexedBy by, uint16_t port) {
        return uint64_t{1} << 63 | uint64_t(subject) << 48 | uint64_t(area) << 40 | uint64_t(by) << 32 |
               protocol << 16 | port;
    }

    std::vector<uint64_t> keys;
    std::vector<uint32_t> rules;

    auto fields() { return std::tie(keys, rules); }
};

using GroupKeys = std::array<uint64_t, 15>;  // the rest are 0

// Whether the IDS decrypts TLS; and if so, what becomes of a connection that it cannot read.
enum class UnreadableTls : uint8_t { not_decrypted, pass, block };

class IdsRules {
public:
    IdsRules() = default;
    explicit IdsRules(Bytes given);

    // Gives the indexes of the rules in these groups whose fast pattern is in the text, or that have none.
    void search(const GroupKeys& keys, const FlowKey& flow, Bytes text, Prefilter::Listener& listener,
                Budget& budget);
    bool has_group(uint64_t key) const { return by_key_.find(key) != nullptr; }

    uint64_t digest = 0;  // tells these rules from others
    bool checksums = true;
    bool reads_bodies = false;
    UnreadableTls unreadable_tls = UnreadableTls::not_decrypted;
    ScopeSets sets;
    std::vector<IdsRule> rules;  // in the order in which they are to be tried
    std::vector<uint32_t> dropping;
    std::vector<uint32_t> needing_whole_body;

private:
    struct Searcher {
        std::vector<Prefilter::Literal> literals;
        Prefilter prefilter;
        std::vector<uint32_t> unfiltered;
        std::array<AddressIndex, 2> by_address;  // the source's, and the destination's
    };

    // Groups that much text has been searched for get one prefilter, which reads a text once.
    struct Combination {
        std::vector<uint32_t> searchers;
        size_t searched = 0;  // bytes
        std::optional<Prefilter> prefilter;
    };

    void prepare(IdsRule& rule);
    const Prefilter* joined(const uint32_t* searchers, size_t count, size_t text_size);
    Searcher searcher_for(const RuleGroup& group) const;

    std::vector<Searcher> searchers_;
    FlatMap<uint32_t> by_key_;
    FlatMap<Combination> combinations_;  // by a hash of their searchers
    size_t combination_count_ = 0;
    size_t joined_literals_ = 0;
};

}  // namespace egw::function
