// An Ethernet switch. It needs no rules, and reads only a frame's header.
#include "function/kinds/bridge.hh"

namespace egw::function {
namespace {

class EtherSwitch final : public Function {
public:
    using Function::Function;

    void load(Bytes given) override { bridge_.load(decode<BridgeRules>(given)); }

    void process(Packet* packets, size_t count) override {
        Bridge::Lookups lookups[limits::group];
        for (size_t i = 0; i < count; ++i) {
            if (packets[i].size >= ethernet_header_size) lookups[i] = bridge_.prefetch(packets[i].bytes);
        }
        filter_each(packets, count, [&](Packet& packet) {
            return packet.size < ethernet_header_size
                       ? Reason::malformed
                       : bridge_.forward(packet, packet.bytes, lookups[&packet - packets]);
        });
    }

    void describe(Json& counters) override { bridge_.describe(counters); }

private:
    Bridge bridge_{context_};
};

}  // namespace

extern const Kind ether_switch_kind{"switch", make<EtherSwitch>, 16, false, false};

}  // namespace egw::function
