// DropBroadcasts
//
// Rejects what HostEtherFilter marked as a link-level broadcast or multicast, to output 1 if there is one.
// Handler: drops.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class DropBroadcasts final : public StockElement {
public:
    DropBroadcasts() : StockElement("DropBroadcasts", with_rejects) {}

    void push_batch(int /*port*/, PacketBatch* batch) override {
        drops_ += filter(batch, [](Packet* packet) { return packet->notes().link_broadcast ? nullptr : packet; });
    }

    void add_handlers() override { add_number("drops", drops_); }

private:
    uint64_t drops_ = 0;
};

const Exported<DropBroadcasts> exported_dropbroadcasts;

}  // namespace
}  // namespace miniclick
