// A router's part: header checks (RFC 1812 5.2.2), the longest prefix, and the hop limit. The tenant's tool has
// flattened the prefixes into ranges that cover all addresses, so a look-up is one search in a sorted list.
#include "common/cache_aligned.hh"
#include "function/function.hh"

namespace egw::function {
namespace {

struct NextHop {
    uint32_t gateway = 0;
    uint8_t output = 0;

    auto fields() { return std::tie(gateway, output); }
};

// Each holds until the next one's start, and the first starts at 0. Next hop 0 is for no route.
template <typename Start>
struct Range {
    Start start{};
    uint32_t next_hop = 0;

    auto fields() { return std::tie(start, next_hop); }
};

using Ipv6Start = std::array<uint64_t, 2>;

struct Routes {
    std::vector<NextHop> next_hops;
    std::vector<Range<uint32_t>> ipv4;
    std::vector<Range<Ipv6Start>> ipv6;

    auto fields() { return std::tie(next_hops, ipv4, ipv6); }
};

template <typename Start>
uint32_t search(const Range<Start>* first, size_t count, const Start& address) {
    for (; count > 1; count -= count / 2) first += address < first[count / 2].start ? 0 : count / 2;
    return first->next_hop;
}

class IpLookup final : public Function {
public:
    using Function::Function;

    void load(Bytes given) override {
        auto loaded = decode<Routes>(given);
        check(loaded.ipv4, loaded.next_hops.size());
        check(loaded.ipv6, loaded.next_hops.size());
        for (const NextHop& hop : loaded.next_hops)
            require(hop.output < context_.setup.outputs, Status::no_such_output);

        unsigned shift = 24;  // so that a block has about one range
        while (shift > 10 && size_t{1} << (32 - shift) < loaded.ipv4.size()) --shift;
        std::vector<uint32_t> blocks((size_t{1} << (32 - shift)) + 1);
        for (size_t block = 0, range = 0; block < blocks.size(); ++block) {
            while (range + 1 < loaded.ipv4.size() && loaded.ipv4[range + 1].start <= block << shift) ++range;
            blocks[block] = range;
        }
        routes_ = std::move(loaded);
        blocks_ = std::move(blocks);
        shift_ = shift;
    }

    // In three steps, so that the group waits for memory twice and not each packet.
    void process(Packet* packets, size_t count) override {
        const auto block_of = [&](const Packet& packet) {
            return &blocks_[packet.bytes.size() >= ipv4_header_size ? packet.bytes.u32(16) >> shift_ : 0];
        };
        for (size_t i = 0; i < count; ++i) prefetch_lines(block_of(packets[i]), 2 * sizeof(uint32_t));
        for (size_t i = 0; i < count; ++i) prefetch_lines(&routes_.ipv4[*block_of(packets[i])], 16);
        filter_each(packets, count, [&](Packet& packet) { return route(packet, block_of(packet)); });
    }

    void describe(Json& counters) override {
        counters.number("ipv4_ranges", routes_.ipv4.size()).number("ipv6_ranges", routes_.ipv6.size());
    }

private:
    template <typename Start>
    static void check(const std::vector<Range<Start>>& ranges, size_t next_hops) {
        expect(!ranges.empty());
        for (const Range<Start>& range : ranges) expect(range.next_hop < next_hops);
    }

    Reason route(Packet& packet, const uint32_t* block) {
        IpPacket ip;
        if (unlikely(!read_ip(ip, packet.bytes, packet.size) || ip.source().multicast())) return Reason::malformed;
        const MutableBytes bytes = ip.bytes;
        const uint32_t index =
            ip.version == 4 ? search(&routes_.ipv4[block[0]], block[1] - block[0] + 1, bytes.u32(16))
                            : search(routes_.ipv6.data(), routes_.ipv6.size(), {bytes.u64(24), bytes.u64(32)});
        if (unlikely(index == 0)) return Reason::no_route;
        if (unlikely(ip.hop_limit() <= 1)) return Reason::time_exceeded;
        if (ip.version == 4) bytes.set_u16(10, Checksum::resume(bytes.u16(10)).add(0xfeff).field());  // RFC 1624
        --bytes[ip.version == 4 ? 8 : 7];
        packet.changed = 16;
        packet.size = ip.total_size();
        packet.verdict.gateway = routes_.next_hops[index].gateway;
        packet.verdict.output = routes_.next_hops[index].output;
        return Reason::ok;
    }

    Routes routes_;
    std::vector<uint32_t> blocks_;  // for each block of IPv4 addresses, the range in which it starts
    unsigned shift_ = 0;
};

}  // namespace

extern const Kind ip_lookup_kind{"lookup", make<IpLookup>, limits::header_copy_size, false, true};

}  // namespace egw::function
