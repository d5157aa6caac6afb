// DecIPTTL([keywords ACTIVE, MULTICAST])
//
// Lowers the TTL of each packet, whose IP header must be marked. One whose TTL would reach 0 goes unchanged
// to output 1, if there is one. ACTIVE false spares all packets, and MULTICAST false spares multicasts.
// Handlers: drops, and active, which can be written too.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class DecIPTTL final : public StockElement {
public:
    DecIPTTL() : StockElement("DecIPTTL", with_rejects) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .read("ACTIVE", bool_arg, active_)
            .read("MULTICAST", bool_arg, multicast_)
            .complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        drops_ += filter(batch, [&](Packet* packet) { return active_ ? decrement(packet) : packet; });
    }

    void add_handlers() override {
        add_number("drops", drops_);
        add_reader("active", [this] { return text_of(active_); });
        add_setter("active", bool_arg, active_);
    }

private:
    Packet* decrement(Packet* packet) const {
        const Bytes datagram = ip::datagram_of(packet);
        if (datagram.empty()) return nullptr;
        if (!multicast_ && ip::is_multicast(get_u32(&datagram[ip::destination]))) return packet;
        if (datagram[ip::ttl] <= 1) return nullptr;
        WritablePacket* result = packet->uniqueify();
        uint8_t* header = result->network_header();
        change_u16(header + ip::ttl, get_u16(header + ip::ttl) - 0x100, header + ip::checksum);
        return result;
    }

    bool active_ = true;
    bool multicast_ = true;
    uint64_t drops_ = 0;
};

const Exported<DecIPTTL> exported_decipttl;

}  // namespace
}  // namespace miniclick
