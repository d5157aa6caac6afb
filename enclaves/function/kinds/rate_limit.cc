// Token buckets: for all packets, for each source, and for each repeated packet. One that passes pays into all.
#include "function/table.hh"

namespace egw::function {
namespace {

enum class Per : uint8_t { total, source, repeated };

struct RateRule {
    uint32_t line = 0;
    Per per = Per::total;
    bool bytes = false;  // or else packets
    uint64_t cost = 0;   // of one, in 2^-24 nanoseconds
    uint64_t burst = 0;  // how many a full bucket holds
    uint8_t ipv4_prefix = 32;
    uint8_t ipv6_prefix = 64;

    auto fields() { return std::tie(line, per, bytes, cost, burst, ipv4_prefix, ipv6_prefix); }
};

class RateLimit final : public Function {
public:
    using Function::Function;

    void load(Bytes given) override {
        auto loaded = decode<std::vector<RateRule>>(given);
        expect(loaded.size() <= most_rules);
        for (const RateRule& rule : loaded) expect(Wide{rule.cost} * rule.burst >> fraction_bits < 366 * 24 * hour);
        rules_ = std::move(loaded);
        drops_ = {};
    }

    void process(Packet* packets, size_t count) override {
        filter_each(packets, count, [&](Packet& packet) { return decide(packet); });
    }

    void describe(Json& counters) override {
        Json drops;
        for (size_t i = 0; i < rules_.size(); ++i) drops.number(format("%lu", rules_[i].line), drops_[i]);
        buckets_.describe(counters.object("rules", drops), "buckets");
    }

private:
    static constexpr size_t most_rules = 6;  // for each Per, one of packets and one of bytes
    static constexpr unsigned fraction_bits = 24;
    __extension__ using Wide = unsigned __int128;
    using Key = std::array<uint64_t, 3>;

    // A bucket is kept as the time at which it will be full again, which is also when its entry expires. So a full
    // table forgets those that owe the least. The value is that time's fraction.
    using Buckets = Table<Key, uint32_t>;

    Buckets& table_for(const RateRule& rule) { return rule.per == Per::total ? totals_ : buckets_; }

    // What routers change on the way is no part of a repeated packet.
    static Key key_for(const RateRule& rule, const IpPacket& ip) {
        const uint64_t kind = static_cast<uint64_t>(rule.per) << 1 | rule.bytes;
        if (rule.per == Per::total) return {kind};
        if (rule.per == Per::source) {
            const Address source = ip.source().prefix(ip.version == 4 ? rule.ipv4_prefix : rule.ipv6_prefix);
            return {kind | source.version << 8, source.high, source.low};
        }
        return {kind | ip.protocol << 8, hash_value(FlowKey::between(ip.source(), ip.destination()), 0),
                hash_bytes(ip.payload(), 0)};
    }

    Reason decide(const Packet& packet) {
        IpPacket ip;
        if (!read_ip(ip, packet.bytes, packet.size)) return Reason::malformed;
        const Wide now = Wide{context_.now} << fraction_bits;
        std::pair<Key, Wide> debts[most_rules];
        for (size_t i = 0; i < rules_.size(); ++i) {
            const RateRule& rule = rules_[i];
            auto& [key, full_at] = debts[i];
            key = key_for(rule, ip);
            const Buckets::Entry* bucket = table_for(rule).find(key);
            full_at = bucket != nullptr ? Wide{bucket->expires} << fraction_bits | bucket->value : now;
            full_at += Wide{rule.cost} * (rule.bytes ? ip.total_size() : 1);

            // A full bucket lets any one packet pass, however large.
            if (bucket != nullptr && full_at > now + Wide{rule.cost} * rule.burst) {
                ++drops_[i];
                return Reason::over_limit;
            }
        }
        for (size_t i = 0; i < rules_.size(); ++i) {
            const auto& [key, full_at] = debts[i];
            table_for(rules_[i]).put(key, full_at >> fraction_bits).value = full_at & ((1U << fraction_bits) - 1);
        }
        return Reason::ok;
    }

    std::vector<RateRule> rules_;
    std::array<uint64_t, most_rules> drops_{};
    Buckets totals_{context_, 2};
    Buckets buckets_{context_};
};

}  // namespace

extern const Kind rate_limit_kind{"ratelimit", make<RateLimit>, limits::packet_size, true, true};

}  // namespace egw::function
