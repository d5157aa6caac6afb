// CheckLength(LENGTH)
//
// Passes packets of at most LENGTH bytes. Longer ones go to output 1, if there is one.
// Handler: length, which can be written too.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class CheckLength final : public StockElement {
public:
    CheckLength() : StockElement("CheckLength", with_rejects) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh).read_mp("LENGTH", length_arg, length_).complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        filter(batch, [&](Packet* packet) { return packet->length() <= length_ ? packet : nullptr; });
    }

    void add_handlers() override {
        add_number("length", length_);
        add_setter("length", length_arg, length_);
    }

private:
    static constexpr NumberArg length_arg{0, INT32_MAX};

    uint32_t length_ = 0;
};

const Exported<CheckLength> exported_checklength;

}  // namespace
}  // namespace miniclick
