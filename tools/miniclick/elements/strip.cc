// Strip(LENGTH)
//
// Removes LENGTH bytes from the front of each packet, or as many as it has.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class Strip final : public StockElement {
public:
    Strip() : StockElement("Strip", PORTS_1_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh).read_mp("LENGTH", NumberArg{0, limits::packet_size}, length_).complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        for_each_packet(batch, [&](Packet* packet) { packet->pull(length_); });
        checked_output_push_batch(0, batch);
    }

private:
    uint32_t length_ = 0;
};

const Exported<Strip> exported_strip;

}  // namespace
}  // namespace miniclick
