// ICMPPingResponder
//
// Turns each ICMP echo request, whose IP header must be marked, into its reply. Other packets go to
// output 1, if there is one. It does not look for fragments: put IPReassembler before it.
#include "elements/stock.hh"

namespace miniclick {
namespace {

constexpr uint8_t echo_request = 8;

Packet* answer(Packet* request) {
    const Bytes datagram = ip::datagram_of(request);
    if (datagram.empty() || datagram[ip::protocol] != ip::icmp) return nullptr;
    const size_t header_size = ip::header_size(datagram.data());
    const size_t message_size = datagram.size() - header_size;
    if (message_size < ip::icmp_header_size || datagram[header_size] != echo_request) return nullptr;

    WritablePacket* reply = request->uniqueify();
    uint8_t* header = reply->network_header();
    std::swap_ranges(header + ip::source, header + ip::destination, header + ip::destination);
    change_u16(header + ip::ttl, 0xff00 | ip::icmp, header + ip::checksum);
    change_u16(header + ip::fragment, 0, header + ip::checksum);

    uint8_t* message = header + header_size;
    change_u16(message, 0, message + 2);
    // Only zeros sum to +0, and an update cannot tell that from -0 (RFC 1624 3).
    if (std::all_of(message, message + message_size, [](uint8_t byte) { return byte == 0; }))
        set_u16(message + 2, 0xffff);

    ip::set_next_hop(reply, get_u32(header + ip::destination));
    reply->notes().nanoseconds = nanoseconds_on(CLOCK_REALTIME);
    return reply;
}

class ICMPPingResponder final : public StockElement {
public:
    ICMPPingResponder() : StockElement("ICMPPingResponder", with_rejects) {}

    void push_batch(int /*port*/, PacketBatch* batch) override { filter(batch, answer); }
};

const Exported<ICMPPingResponder> exported_icmppingresponder;

}  // namespace
}  // namespace miniclick
