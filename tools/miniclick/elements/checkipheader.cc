// CheckIPHeader([keywords OFFSET, CHECKSUM])
//
// Checks the version and lengths of the IPv4 header OFFSET bytes in, and its checksum if CHECKSUM is true.
// A good packet loses its padding, and has its header marked and its next hop set to its destination.
// Rejects go to output 1, if there is one. Handlers: count, drops.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class CheckIPHeader final : public StockElement {
public:
    CheckIPHeader() : StockElement("CheckIPHeader", with_rejects) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .read("OFFSET", NumberArg{0, limits::packet_size}, offset_)
            .read("CHECKSUM", bool_arg, checksum_)
            .leave_to_fastclick({"INTERFACES", "BADSRC", "GOODDST", "VERBOSE", "DETAILS"})
            .complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        drops_ += filter(batch, [&](Packet* packet) { return check(packet); });
    }

    void add_handlers() override {
        add_number("count", count_);
        add_number("drops", drops_);
    }

private:
    Packet* check(Packet* packet) {
        const Bytes bytes(packet->data() + std::min(offset_, packet->length()), packet->end_data());
        if (!ip::has_header(bytes)) return nullptr;
        const size_t header_size = ip::header_size(bytes.data());
        const size_t size = get_u16(&bytes[ip::length]);
        if (size < header_size || size > bytes.size()) return nullptr;
        if (checksum_ && checksum_of(bytes.first(header_size)) != 0) return nullptr;

        packet->change_headroom_and_length(packet->headroom(), offset_ + size);
        packet->set_network_header(bytes.data(), header_size);
        ip::set_next_hop(packet, get_u32(&bytes[ip::destination]));
        ++count_;
        return packet;
    }

    uint32_t offset_ = 0;
    bool checksum_ = false;
    uint64_t count_ = 0;
    uint64_t drops_ = 0;
};

const Exported<CheckIPHeader> exported_checkipheader;

}  // namespace
}  // namespace miniclick
