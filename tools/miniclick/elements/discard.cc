// Discard
//
// Drops every packet. Handlers: count, reset_counts.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class Discard final : public StockElement {
public:
    Discard() : StockElement("Discard", PORTS_1_0) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh).leave_to_fastclick({"ACTIVE", "BURST"}).complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        for_each_packet(batch, [&](Packet* packet) {
            ++count_;
            packet->kill();
        });
    }

    void add_handlers() override {
        add_number("count", count_);
        add_button("reset_counts", [this] { count_ = 0; });
    }

private:
    uint64_t count_ = 0;
};

const Exported<Discard> exported_discard;

}  // namespace
}  // namespace miniclick
