// MarkIPHeader([OFFSET])
//
// Marks an IP header OFFSET bytes into each packet, without checking it or setting the next hop.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class MarkIPHeader final : public StockElement {
public:
    MarkIPHeader() : StockElement("MarkIPHeader", PORTS_1_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh).read_p("OFFSET", NumberArg{0, limits::packet_size}, offset_).complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        for_each_packet(batch, [&](Packet* packet) {
            packet->set_network_header(packet->data() + std::min(offset_, packet->length()), ip::min_header_size);
        });
        checked_output_push_batch(0, batch);
    }

private:
    uint32_t offset_ = 0;
};

const Exported<MarkIPHeader> exported_markipheader;

}  // namespace
}  // namespace miniclick
