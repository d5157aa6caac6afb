// IPReassembler([keyword HIMEM])
//
// Passes whole IPv4 packets, and holds fragments until their packet is whole. The header must be marked.
// Where fragments overlap, the later one wins. It forgets a packet that has had no fragment for 30 seconds,
// by the fragments' timestamps if they have them. When it holds more than HIMEM bytes (256 KiB), it forgets
// the stalest packets until it is down to three quarters of that.
#include <list>
#include <map>
#include <tuple>

#include "elements/stock.hh"

namespace miniclick {
namespace {

// Source, destination, identification and protocol (RFC 791 3.2).
using Identity = std::tuple<IpAddress, IpAddress, uint16_t, uint8_t>;

// It holds copies only, so that it never keeps a port's buffers from the port.
struct Assembly {
    Identity identity;
    uint64_t last_arrival = 0;
    OwnedPacket head = nullptr;  // the fragment at offset 0, up to the end of its IP header
    std::vector<uint8_t> payload = {};
    std::vector<bool> units = {};  // which 8-byte units of the payload have come
    size_t unit_count = 0;
    bool end_known = false;

    // Even the smallest costs something, or there could be any number of them.
    size_t cost() const { return payload.size() + 128; }

    bool whole() const { return end_known && unit_count == units.size(); }

    // False if the fragment contradicts what is known of the packet's end.
    bool add(size_t offset, Bytes part, bool last) {
        const size_t end = offset + part.size();
        if ((end_known && end > payload.size()) || (last && end < payload.size())) return false;
        end_known = end_known || last;
        payload.resize(std::max(payload.size(), end));
        units.resize((payload.size() + ip::fragment_unit - 1) / ip::fragment_unit);
        std::ranges::copy(part, payload.data() + offset);
        for (size_t unit = offset / ip::fragment_unit; unit * ip::fragment_unit < end; ++unit) {
            if (!units[unit]) ++unit_count;
            units[unit] = true;
        }
        return true;
    }

    // Null if the header and the payload together are too long for IPv4.
    Packet* join() const {
        if (ip::header_size(head->network_header()) + payload.size() > ip::max_size) return nullptr;
        WritablePacket* packet = head->copy(0, payload.size());
        std::ranges::copy(payload, packet->data() + packet->length());
        packet->change_headroom_and_length(packet->headroom(), packet->length() + payload.size());
        uint8_t* header = packet->network_header();
        ip::finish_header(header, payload.size(), get_u16(header + ip::fragment) & ~ip::more_fragments);
        return packet;
    }
};

class IPReassembler final : public StockElement {
public:
    IPReassembler() : StockElement("IPReassembler", with_rejects) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        if (noutputs() > 1) return errh->error("output 1 needs FastClick");
        return Args(conf, this, errh)
            .read("HIMEM", NumberArg{0, INT32_MAX}, memory_limit_)
            .leave_to_fastclick({"MAX_MTU_ANNO"})
            .complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        PacketList results;
        for_each_packet(batch, [&](Packet* packet) {
            const Bytes datagram = ip::datagram_of(packet);
            if (datagram.empty() ||
                (get_u16(&datagram[ip::fragment]) & (ip::more_fragments | ip::offset_mask)) == 0) {
                return results.append(packet);
            }
            if (Packet* whole = absorb(OwnedPacket(packet), datagram)) results.append(whole);
        });
        emit(0, results);
    }

private:
    using Position = std::list<Assembly>::iterator;

    static constexpr uint64_t timeout = 30 * second;

    // Returns the packet that this fragment completes, if any.
    Packet* absorb(OwnedPacket fragment, Bytes datagram) {
        const uint16_t field = get_u16(&datagram[ip::fragment]);
        const size_t offset = (field & ip::offset_mask) * ip::fragment_unit;
        const bool last = (field & ip::more_fragments) == 0;
        const Bytes part = ip::payload_of(datagram);
        if (part.empty() || part.data() < fragment->data() || offset + part.size() > ip::max_size ||
            (!last && part.size() % ip::fragment_unit != 0)) {
            return nullptr;
        }

        const uint64_t stamp = fragment->notes().nanoseconds;
        const uint64_t now = stamp != 0 ? stamp : nanoseconds_on(CLOCK_REALTIME);
        while (!by_age_.empty() && by_age_.front().last_arrival + timeout < now) forget(by_age_.begin());

        const Position assembly = find_or_start(datagram, now);
        memory_ -= assembly->cost();
        const bool fits = assembly->add(offset, part, last);
        memory_ += assembly->cost();
        if (fits && offset == 0) {
            fragment->change_headroom_and_length(fragment->headroom(), part.data() - fragment->data());
            assembly->head.reset(fragment->copy(0, 0));
        }

        Packet* whole = nullptr;
        if (assembly->whole()) {
            whole = assembly->join();
            if (whole != nullptr) whole->notes().nanoseconds = stamp;
            forget(assembly);
        } else if (memory_ > memory_limit_) {
            while (memory_ > memory_limit_ / 4 * 3) forget(by_age_.begin());
        }
        return whole;
    }

    Position find_or_start(Bytes datagram, uint64_t now) {
        const Identity identity{get_u32(&datagram[ip::source]), get_u32(&datagram[ip::destination]),
                                get_u16(&datagram[ip::identification]), datagram[ip::protocol]};
        const auto [entry, added] = by_identity_.try_emplace(identity);
        if (added) {
            entry->second = by_age_.insert(by_age_.end(), {identity});
            memory_ += entry->second->cost();
        }
        by_age_.splice(by_age_.end(), by_age_, entry->second);
        entry->second->last_arrival = now;
        return entry->second;
    }

    void forget(Position assembly) {
        memory_ -= assembly->cost();
        by_identity_.erase(assembly->identity);
        by_age_.erase(assembly);
    }

    size_t memory_limit_ = size_t{256} * 1024;
    size_t memory_ = 0;
    std::list<Assembly> by_age_;
    std::map<Identity, Position> by_identity_;
};

const Exported<IPReassembler> exported_ipreassembler;

}  // namespace
}  // namespace miniclick
