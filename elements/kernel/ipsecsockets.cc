#include "kernel/ipsecsockets.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "shared/registry.hh"
#include "wire/ike/message.hh"

namespace egw {
namespace {

Registry<kernel::SocketName, kernel::EspSocket> ipsec_sockets;

template <typename Value, typename Parse>
auto list_arg(Parse parse) {
    return text_arg([=](std::string_view text) {
        std::vector<Value> values;
        for (const std::string_view word : host::split(text, " \t\r\n")) {
            const auto value = static_cast<Value>(parse(word));
            if (std::ranges::count(values, value) == 0) values.push_back(value);
        }
        return values;
    });
}

}  // namespace

int IPsecSockets::configure(Vector<String>& conf, ErrorHandler* errh) {
    const auto port = [](std::string_view text) { return host::parse_number(text, 1, UINT16_MAX); };
    ports_ = {nat_traversal_port, ike::port};
    return Args(conf, this, errh)
        .read_p("ADDRESSES", list_arg<Address>(host::parse_address), addresses_)
        .read("PORTS", list_arg<uint16_t>(port), ports_)
        .read("INTERFACE", interface_arg(), interface_)
        .read("MARK", number_arg(1, UINT32_MAX), mark_)
        .read("THREADS", ReaderTasks::threads_arg(), tasks_.threads)
        .read("POLL", flag_arg(), poll_)
        .complete();
}

void IPsecSockets::open(const Address& address) {
    const auto add = [&](const kernel::SocketName& name) {
        sockets_.push_back(
            ipsec_sockets.find_or_make(name, [&] { return std::make_unique<kernel::EspSocket>(name, mark_); }));
        if (sockets_.back()->mark() != mark_)
            throw std::invalid_argument(
                "MARK: expected the one that the sockets have, since a hot-swap cannot change it");
    };
    for (const uint16_t port : ports_) add({address, protocol::udp, port, interface_});
    add({address, protocol::esp, 0, interface_});
}

int IPsecSockets::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        for (const Address& address : addresses_) open(address);
        if (addresses_.empty()) open({0, 0, 4});
        try {
            if (addresses_.empty()) open({0, 0, 6});
        } catch (const std::system_error& error) {
            if (error.code() != std::errc::address_family_not_supported) throw;  // or the kernel has no IPv6
        }
        for (int i = 0; i < router()->nelements(); ++i) {
            const auto* other = static_cast<IPsecSockets*>(router()->element(i)->cast(class_name()));
            if (other != nullptr && other != this &&
                std::ranges::find_first_of(sockets_, other->sockets_) != sockets_.end())
                throw std::invalid_argument(std::string("expected addresses of its own, but ") +
                                            other->name().c_str() + " has one of them");
        }
        watch_sockets();
    });
}

// The socket with the packet's source address is best, and then the one with its port. Only a raw socket can send
// IPv6's fragments.
kernel::EspSocket* IPsecSockets::choose_socket(kernel::Burst& packet, uint16_t source_port) {
    const IpHeader& header = packet.header;
    if ((header.protocol != protocol::udp && header.protocol != protocol::esp) ||
        (header.fragment && header.version() == 4))
        return nullptr;
    const uint8_t wanted = header.fragment ? protocol::esp : header.protocol;
    kernel::EspSocket* best = nullptr;
    int best_rank = -1;
    for (const auto& socket : sockets_) {
        const kernel::SocketName& name = socket->name();
        const int rank =
            2 * static_cast<int>(name.address == header.source) + static_cast<int>(name.port == source_port);
        if (name.protocol == wanted && name.address.version == header.version() && rank > best_rank) {
            best = socket.get();
            best_rank = rank;
        }
    }
    return best;
}

// All UDP but ESP (RFC 3948 2), since only the two agents know whose IKE SA a message is for.
bool IPsecSockets::is_for_both_routers(Bytes packet) const {
    IpHeader header;
    if (!parse_ip_packet(packet, header) || header.protocol != protocol::udp) return false;
    const Bytes udp = packet.from(header.payload_offset);
    return udp.size() >= udp_header_size + ike::non_esp_marker_size &&
           (udp.u16(2) != nat_traversal_port || udp.u32(udp_header_size) == 0);
}

void IPsecSockets::add_handlers() {
    add_handover_handlers();
    SocketElement::add_handlers();
    add_reader(this, "by_thread", [](IPsecSockets& self) { return self.tasks_.counts(); });
}

DropCounts IPsecSockets::drop_counts() const {
    uint64_t overflows = 0;
    for (const auto& socket : sockets_) overflows += socket->overflows();
    return {{"unsent", total(&kernel::EspSocket::unsent)}, {"no_socket", no_socket_}, {"buffer_full", overflows}};
}

}  // namespace egw
