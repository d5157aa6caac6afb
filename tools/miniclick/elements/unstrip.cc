// Unstrip(LENGTH)
//
// Puts LENGTH bytes back on the front of each packet: those that Strip removed, if it did.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class Unstrip final : public StockElement {
public:
    Unstrip() : StockElement("Unstrip", PORTS_1_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh).read_mp("LENGTH", NumberArg{0, limits::packet_size}, length_).complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        transform(batch, [&](Packet* packet) { return packet->push(length_); });
    }

private:
    uint32_t length_ = 0;
};

const Exported<Unstrip> exported_unstrip;

}  // namespace
}  // namespace miniclick
