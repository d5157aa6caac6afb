#include "fast/fastiplookup.hh"

#include <map>
#include <set>
#include <sstream>

#include "ip/addresses.hh"
#include "shared/ip_packet.hh"

namespace egw {
namespace {

RouteTable::Route parse_route(std::string_view text, int outputs) {
    const std::vector<std::string_view> words = host::split(text, " \t\r\n");
    if (words.size() != 2 && words.size() != 3) throw std::invalid_argument("expected PREFIX [GATEWAY] OUTPUT");
    const size_t slash = words[0].find('/');
    const unsigned length = slash != text.npos ? host::parse_number(words[0].substr(slash + 1), 0, 32) : 32;
    const uint64_t output = host::parse_number(words.back(), 0, UINT16_MAX);
    if (std::cmp_greater_equal(output, outputs))
        throw std::invalid_argument("expected an output that is connected");
    return {parse_ipv4(words[0].substr(0, slash)) & static_cast<uint32_t>(~uint64_t{0} << (32 - length)), length,
            words.size() == 3 ? parse_ipv4(words[1]) : 0, static_cast<int>(output)};
}

}  // namespace

int FastIPLookup::configure(Vector<String>& conf, ErrorHandler* errh) {
    for (const String& text : conf) {
        try {
            routes_.push_back(parse_route(view(text), noutputs()));
        } catch (const std::invalid_argument& error) {
            return errh->error("route %d: %s", static_cast<int>(routes_.size() + 1), error.what());
        }
    }
    table_ = RouteTable(routes_);
    return 0;
}

void FastIPLookup::push_batch(int /*port*/, PacketBatch* batch) {
    std::map<int, BatchBuilder> outputs;
    const RouteTable::Range* range = nullptr;
    BatchBuilder* its = nullptr;
    for (Packet* rest = batch->first(); rest != nullptr;) {
        Packet* packet = std::exchange(rest, rest->next());
        const uint32_t destination = next_hop_of(packet);
        if (range == nullptr || !range->has(destination)) {
            range = &table_.find(destination);
            its = &outputs[range->output];
        }
        if (unlikely(range->output < 0)) {
            ++drops_;
            packet->kill();
        } else {
            set_next_hop(packet, range->next_hop(destination));
            its->append(packet);
        }
    }
    for (auto& [port, packets] : outputs) packets.push_to(*this, port);
}

// An IPv6 packet's annotation is not in its frame, so such a batch goes as packets.
bool FastIPLookup::push_frames(FrameBatch& batch) {
    if (batch.start == FrameBatch::Start::ethernet) return false;
    const bool routed = batch.start == FrameBatch::Start::routed;
    const size_t count = batch.count;
    uint32_t next_hops[dpdk::max_burst];
    int ports[dpdk::max_burst];
    RouteTable::Range range = table_.find(0);
    for (size_t i = 0; i < count; ++i) {
        const Bytes header = batch.ip_header(i);
        const uint32_t destination = routed ? batch.next_hops[i] : header.u32(16);
        if (unlikely(header[0] >> 4 != 4)) return false;
        if (unlikely(!range.has(destination))) range = table_.find(destination);
        next_hops[i] = range.next_hop(destination);
        ports[i] = range.output;
    }
    std::copy_n(next_hops, count, batch.next_hops);
    batch.start = FrameBatch::Start::routed;
    if (std::equal(ports + 1, ports + count, ports)) {
        leave(ports[0], batch);
    } else {
        split(batch, {ports, count});
    }
    return true;
}

void FastIPLookup::split(const FrameBatch& batch, std::span<const int> ports) {
    for (const int port : std::set(ports.begin(), ports.end())) {
        FrameBatch part;
        part.start = batch.start;
        part.hops = batch.hops;
        for (size_t i = 0; i < ports.size(); ++i) {
            if (ports[i] != port) continue;
            part.slots[part.count] = batch.slots[i];
            part.mbufs[part.count] = batch.mbufs[i];
            part.next_hops[part.count++] = batch.next_hops[i];
        }
        leave(port, part);
    }
}

void FastIPLookup::leave(int port, FrameBatch& batch) {
    if (port >= 0) return output_frames(port, batch);
    drops_ += batch.count;
    batch.free();
}

void FastIPLookup::add_handlers() {
    add_reader(this, "table", [](FastIPLookup& self) {
        std::ostringstream lines;
        for (const RouteTable::Route& route : self.routes_) {
            lines << ipv4_text(route.prefix) << '/' << route.length << '\t'
                  << (route.gateway != 0 ? ipv4_text(route.gateway) : "-") << '\t' << route.output << '\n';
        }
        return lines.str();
    });
    add_reader(this, "drops", [](FastIPLookup& self) { return std::to_string(self.drops_); });
}

}  // namespace egw
