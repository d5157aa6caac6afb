#include "kernel/kerneludp.hh"

#include "host/sa_text.hh"
#include "shared/registry.hh"

namespace egw {
namespace {

constexpr Address any_ipv4{0, 0, 4};

Registry<std::string, kernel::EspSocket> udp_sockets;

}  // namespace

int KernelUDP::configure(Vector<String>& conf, ErrorHandler* errh) {
    if (Args(conf, this, errh)
            .read_mp("ADDRESS", text_arg(host::parse_address), peer_.address)
            .read_mp("PORT", number_arg(1, UINT16_MAX), peer_.port)
            .complete() < 0)
        return -1;
    return peer_.address.version == 4 ? 0 : errh->error("ADDRESS: expected an IPv4 address");
}

int KernelUDP::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        sockets_ = {udp_sockets.find_or_make(
            name().c_str(), [] { return std::make_unique<kernel::EspSocket>(kernel::SocketName{any_ipv4}, 0); })};
        watch_sockets();
    });
}

// Nothing in the graph can lower a client's path MTU, so the network may always fragment its packets.
kernel::EspSocket* KernelUDP::choose_socket(kernel::Burst& packet, uint16_t /*source_port*/) {
    IpHeader& header = packet.header;
    if (header.version() != 4 || header.protocol != protocol::udp || header.fragment) return nullptr;
    header.source = any_ipv4;
    header.destination = peer_.address;
    header.dont_fragment = false;
    packet.remote_port = peer_.port;
    return sockets_[0].get();
}

DropCounts KernelUDP::drop_counts() const {
    using kernel::EspSocket;
    return {{"not_udp", no_socket_},
            {"unsent", total(&EspSocket::unsent)},
            {"stranger", total(&EspSocket::unexpected)}};
}

}  // namespace egw
