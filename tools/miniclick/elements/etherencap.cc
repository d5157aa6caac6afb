// EtherEncap(ETHERTYPE, SRC, DST)
//
// Puts an Ethernet header on each packet. Handlers: ethertype, src and dst, which can be written too.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class EtherEncap final : public StockElement {
public:
    EtherEncap() : StockElement("EtherEncap", PORTS_1_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .read_mp("ETHERTYPE", type_arg, type_)
            .read_mp("SRC", ethernet_arg, source_)
            .read_mp("DST", ethernet_arg, destination_)
            .complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        transform(batch,
                  [&](Packet* packet) { return ethernet::encapsulate(packet, destination_, source_, type_); });
    }

    void add_handlers() override {
        add_number("ethertype", type_);
        add_setter("ethertype", type_arg, type_);
        add_reader("src", [this] { return text_of(source_); });
        add_setter("src", ethernet_arg, source_);
        add_reader("dst", [this] { return text_of(destination_); });
        add_setter("dst", ethernet_arg, destination_);
    }

private:
    static constexpr NumberArg type_arg{0, UINT16_MAX};

    uint16_t type_ = 0;
    EthernetAddress source_{};
    EthernetAddress destination_{};
};

const Exported<EtherEncap> exported_etherencap;

}  // namespace
}  // namespace miniclick
