// HostEtherFilter(ETHER [, DROP_OWN, DROP_OTHER, keyword OFFSET])
//
// Passes what a network card with address ETHER would, and marks broadcasts and multicasts for DropBroadcasts.
// It rejects frames for other hosts unless DROP_OTHER is false, and frames from ETHER if DROP_OWN is true.
// Rejects go to output 1, if there is one.
#include "elements/stock.hh"

namespace miniclick {
namespace {

class HostEtherFilter final : public StockElement {
public:
    HostEtherFilter() : StockElement("HostEtherFilter", with_rejects) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .read_mp("ETHER", ethernet_arg, address_)
            .read_p("DROP_OWN", bool_arg, drop_own_)
            .read_p("DROP_OTHER", bool_arg, drop_other_)
            .read("OFFSET", NumberArg{0, limits::packet_size}, offset_)
            .complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        classify(batch, [&](Packet* frame) { return accepts(frame) ? 0 : 1; });
    }

private:
    bool accepts(Packet* frame) const {
        if (frame->length() < offset_ + ethernet::type) return false;
        const uint8_t* header = frame->data() + offset_;
        if (drop_own_ && is_ours(header + ethernet::source)) return false;
        const bool ours = is_ours(header + ethernet::destination);
        frame->notes().link_broadcast = !ours && ethernet::is_group(ethernet::get_address(header));
        return ours || frame->notes().link_broadcast || !drop_other_;
    }

    bool is_ours(const uint8_t* address) const { return memcmp(address, address_.data(), address_.size()) == 0; }

    EthernetAddress address_{};
    bool drop_own_ = false;
    bool drop_other_ = true;
    uint32_t offset_ = 0;
};

const Exported<HostEtherFilter> exported_hostetherfilter;

}  // namespace
}  // namespace miniclick
