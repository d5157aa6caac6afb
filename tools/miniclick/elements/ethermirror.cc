// EtherMirror
//
// Swaps each frame's source and destination. A frame too short to have them passes unchanged.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class EtherMirror final : public StockElement {
public:
    EtherMirror() : StockElement("EtherMirror", PORTS_1_1) {}

    void push_batch(int /*port*/, PacketBatch* batch) override {
        transform(batch, [](Packet* packet) -> Packet* {
            if (packet->length() < ethernet::type) return packet;
            WritablePacket* frame = packet->uniqueify();
            std::swap_ranges(frame->data(), frame->data() + ethernet::source, frame->data() + ethernet::source);
            return frame;
        });
    }
};

const Exported<EtherMirror> exported_ethermirror;

}  // namespace
}  // namespace miniclick
