// VLANEncap(; VLAN_ID)
//
// Puts an 802.1Q tag in each frame, unless VLAN_ID is 0.
//
// VLANDecap
//
// Takes the tag out of each frame that has one.
#include "elements/stock.hh"

namespace miniclick {
namespace {

constexpr uint16_t tagged = 0x8100;
constexpr size_t tag_size = 4;

class VLANEncap final : public StockElement {
public:
    VLANEncap() : StockElement("VLANEncap", PORTS_1_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh).read("VLAN_ID", NumberArg{0, 0xfff}, id_).complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        transform(batch, [&](Packet* packet) -> Packet* {
            if (id_ == 0 || packet->length() < ethernet::header_size) return packet;
            WritablePacket* frame = packet->push(tag_size);
            memmove(frame->data(), frame->data() + tag_size, ethernet::type);
            set_u16(frame->data() + ethernet::type, tagged);
            set_u16(frame->data() + ethernet::type + 2, id_);
            return frame;
        });
    }

private:
    uint16_t id_ = 0;
};

class VLANDecap final : public StockElement {
public:
    VLANDecap() : StockElement("VLANDecap", PORTS_1_1) {}

    void push_batch(int /*port*/, PacketBatch* batch) override {
        transform(batch, [](Packet* packet) -> Packet* {
            if (packet->length() < ethernet::header_size + tag_size ||
                get_u16(packet->data() + ethernet::type) != tagged)
                return packet;
            WritablePacket* frame = packet->uniqueify();
            memmove(frame->data() + tag_size, frame->data(), ethernet::type);
            frame->pull(tag_size);
            return frame;
        });
    }
};

const Exported<VLANEncap> encap;
const Exported<VLANDecap> decap;

}  // namespace
}  // namespace miniclick
