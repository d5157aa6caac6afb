// Counter
//
// Counts the packets and bytes that pass. Handlers: count, byte_count, reset, reset_counts.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class Counter final : public StockElement {
public:
    Counter() : StockElement("Counter", PORTS_1_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .leave_to_fastclick({"COUNT_CALL", "BYTE_COUNT_CALL", "BATCH_PRECISE", "NO_RATE"})
            .complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        for_each_packet(batch, [&](const Packet* packet) {
            ++count_;
            bytes_ += packet->length();
        });
        checked_output_push_batch(0, batch);
    }

    void add_handlers() override {
        add_number("count", count_);
        add_number("byte_count", bytes_);
        for (const char* name : {"reset", "reset_counts"}) add_button(name, [this] { count_ = bytes_ = 0; });
    }

private:
    uint64_t count_ = 0;
    uint64_t bytes_ = 0;
};

const Exported<Counter> exported_counter;

}  // namespace
}  // namespace miniclick
