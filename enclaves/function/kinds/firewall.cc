// Ordered rules judge the first packet of a flow. Its later packets, its replies and ICMP errors about it pass,
// until new rules judge it again.
#include "function/rule_scope.hh"
#include "function/table.hh"

namespace egw::function {
namespace {

// For ICMP, the source port is the type and the destination port is the code.
struct FirewallRule {
    uint32_t line = 0;
    bool allow = false;
    bool stateless = false;
    bool log = false;
    RuleScope scope;

    auto fields() { return std::tie(line, allow, stateless, log, scope); }
};

// The last rule is the default, for any packet.
struct FirewallRules {
    ScopeSets sets;
    std::vector<FirewallRule> rules;

    auto fields() { return std::tie(sets, rules); }
};

class Firewall final : public Function {
public:
    using Function::Function;

    void load(Bytes given) override {
        auto loaded = decode<FirewallRules>(given);
        expect(!loaded.rules.empty());
        for (const FirewallRule& rule : loaded.rules) loaded.sets.check(rule.scope);
        hits_ = std::vector<uint64_t>(loaded.rules.size());
        rules_ = std::move(loaded);
        edition_ = hash_bytes(given, 0);
    }

    void process(Packet* packets, size_t count) override {
        Datagram datagrams[limits::group];
        size_t homes[limits::group];
        for (size_t i = 0; i < count; ++i) {
            if (datagrams[i].read(packets[i].bytes, packets[i].size)) {
                homes[i] = connections_.prefetch(datagrams[i].key.either_way());
            } else {
                packets[i].reject(Reason::malformed);
            }
        }
        for (size_t i = 0; i < count; ++i) {
            if (packets[i].verdict.reason != Reason::ok) continue;
            const Datagram& datagram = datagrams[i];
            packets[i].reject(unlikely(datagram.ip.fragment) ? judge_fragment(datagram, homes[i])
                                                             : decide(datagram, homes[i]));
        }
    }

    void describe(Json& counters) override {
        Json hits;
        for (size_t i = 0, listed = 0; i < hits_.size() && listed < limits::reported_rules; ++i) {
            if (hits_[i] == 0) continue;
            hits.number(i + 1 == hits_.size() ? "default" : format("%lu", rules_.rules[i].line), hits_[i]);
            ++listed;
        }
        connections_.describe(counters.object("rules", hits), "connections");
    }

private:
    struct Connection {
        uint64_t edition = 0;  // of the rules that allowed it
        FlowProgress progress;
        bool ascends = false;  // in the direction of its first packet
        uint16_t icmp_type = 0;

        auto fields() { return std::tie(edition, progress, ascends, icmp_type); }
    };
    using Entry = Table<FlowKey, Connection>::Entry;

    static bool is_query(const Datagram& datagram) {
        return datagram.is_icmp() && datagram.header[0] == datagram.key.tag;
    }

    size_t first_rule(const FlowKey& key) const {
        const auto covers = [&](const FirewallRule& rule) { return rules_.sets.covers(rule.scope, key); };
        return std::find_if(rules_.rules.begin(), rules_.rules.end() - 1, covers) - rules_.rules.begin();
    }

    // Null unless the rules in force allow it.
    Entry* find(const FlowKey& key, size_t home) {
        Entry* entry = connections_.find(key.either_way(), home);
        if (entry == nullptr || entry->value.edition == edition_) return entry;
        FlowKey first = entry->value.ascends ? entry->key : entry->key.reversed();
        if (is_icmp(first.protocol))
            first.source_port = entry->value.icmp_type >> 8, first.destination_port = entry->value.icmp_type & 0xff;
        const FirewallRule& rule = rules_.rules[first_rule(first)];
        entry->value.edition = edition_;
        if (rule.allow && !rule.stateless) return entry;
        connections_.erase(*entry);
        return nullptr;
    }

    Reason decide(const Datagram& datagram, size_t home) {
        const FlowKey& key = datagram.key;
        if (unlikely(datagram.is_error())) {
            const std::optional<Datagram> cause = datagram.quoted();
            if (cause && find(cause->key, connections_.home_of(cause->key.either_way())) != nullptr)
                return Reason::ok;
        } else if (Entry* entry = find(key, home)) {
            Connection& connection = entry->value;
            const bool reply = key.ascends() != connection.ascends;

            // A SYN that comes back, or after the end, would open another connection; so would a query.
            const bool opens = datagram.opens() ? reply || connection.progress.over() : reply && is_query(datagram);
            if (!unlikely(opens)) {
                entry->expires = context_.now + connection.progress.note(datagram, reply);
                return Reason::ok;
            }
        }
        return judge_first(datagram, home);
    }

    // As in Linux, a plain ACK may take up a connection that began before the firewall did.
    Reason judge_first(const Datagram& datagram, size_t home) {
        FlowKey seen = datagram.key;
        if (datagram.is_icmp()) seen.source_port = datagram.header[0], seen.destination_port = datagram.header[1];
        const size_t index = first_rule(seen);
        const FirewallRule& rule = rules_.rules[index];
        const uint8_t flags = datagram.tcp_flags() & (tcp::syn | tcp::ack | tcp::rst | tcp::fin);
        const bool invalid = datagram.is_tcp() && flags != tcp::syn && flags != tcp::ack;
        if (rule.allow && !rule.stateless && invalid) return Reason::invalid;
        ++hits_[index];
        if (rule.log) {
            context_.alerts.add(
                new_event(context_.now, "firewall", datagram)
                    .object("firewall",
                            Json().text("action", rule.allow ? "allowed" : "blocked").number("line", rule.line)));
        }
        if (!rule.allow) return Reason::denied;
        if (rule.stateless || (datagram.is_icmp() && (datagram.key.tag == 0 || !is_query(datagram))))
            return Reason::ok;
        Connection connection{
            edition_, {}, datagram.key.ascends(), datagram.is_icmp() ? datagram.header.u16(0) : uint16_t{0}};
        const Time random_id = connection.progress.note(datagram, false);
        connections_.put(datagram.key.either_way(), context_.now + random_id, home).value = connection;
        return Reason::ok;
    }

    // Later fragments follow a first one that has passed, and may not overlap its headers (RFC 1858, RFC 3128).
    Reason judge_fragment(const Datagram& datagram, size_t home) {
        const Fragment fragment = datagram.fragment();
        if (fragment.offset != 0) {
            const auto* first = fragmented_.find(fragment.datagram);
            return first != nullptr && fragment.offset >= first->value ? Reason::ok : Reason::invalid;
        }
        const Reason reason = datagram.ip.later_fragment ? Reason::malformed : decide(datagram, home);
        if (reason == Reason::ok) {
            fragmented_.put(fragment.datagram, context_.now + limits::unanswered_time).value =
                datagram.ip.payload_offset - fragment.header_size + datagram.header.size();
        } else if (const auto* earlier = fragmented_.find(fragment.datagram)) {
            fragmented_.erase(*earlier);
        }
        return reason;
    }

    FirewallRules rules_;
    std::vector<uint64_t> hits_;
    uint64_t edition_ = 0;
    Table<FlowKey, Connection> connections_{context_};
    Table<FlowKey, uint32_t> fragmented_{context_, limits::datagrams};  // the size of each one's headers
};

}  // namespace

extern const Kind firewall_kind{"firewall", make<Firewall>, limits::header_copy_size, true, true};

}  // namespace egw::function
