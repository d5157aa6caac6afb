#include "kernel/socketelement.hh"

namespace egw {
namespace {

using kernel::Burst;

constexpr size_t most_burst_bytes = limits::packet_size - ipv6_header_size - udp_header_size;

// UDP's segmentation offload cuts a message into datagrams of one size, and a shorter last one.
bool may_follow(const Burst& burst, const Burst& packet) {
    const IpHeader &one = burst.header, &other = packet.header;
    const size_t each = burst.payloads.front().iov_len;
    const size_t size = packet.payloads.front().iov_len;
    return one.protocol == protocol::udp && burst.payloads.back().iov_len == each && size != 0 && size <= each &&
           burst.payloads.size() < Burst::most && burst.payloads.size() * each + size <= most_burst_bytes &&
           burst.remote_port == packet.remote_port && one.destination == other.destination &&
           one.source == other.source && one.traffic_class == other.traffic_class &&
           one.dont_fragment == other.dont_fragment;
}

}  // namespace

void SocketElement::watch_sockets() {
    std::vector<Source> sources;
    sources.reserve(sockets_.size());
    for (const auto& socket : sockets_) sources.push_back({socket->descriptor(), &socket->handover()});
    watch(std::move(sources));
}

// The errors go on only when no socket is locked, since the graph may answer them.
void SocketElement::write(PacketBatch* batch) {
    Arrivals errors(*this);
    for (Packet* rest = batch->first(); rest != nullptr;) {
        Packet* const end = send_some(rest, errors.allocate);
        while (rest != end) std::exchange(rest, rest->next())->kill();
    }
    errors.push();
}

// Returns the first packet that it has not dealt with.
Packet* SocketElement::send_some(Packet* first, const kernel::Allocate& allocate_error) {
    static thread_local std::vector<Burst> bursts;
    iovec payloads[limits::batch];
    size_t count = 0;
    kernel::EspSocket* socket = nullptr;
    bursts.clear();
    for (; first != nullptr && count < limits::batch; first = first->next()) {
        Burst packet;
        IpHeader& header = packet.header;
        const Bytes bytes = bytes_of(first);
        const bool sound = parse_ip_headers(bytes, header) && header.total_size <= bytes.size();
        const bool udp = header.protocol == protocol::udp && !header.fragment;
        const size_t start = header.payload_offset + (udp ? udp_header_size : 0);
        kernel::EspSocket* its = nullptr;
        if (sound && start <= header.total_size) {
            packet.remote_port = udp ? bytes.u16(header.payload_offset + 2) : 0;
            its = choose_socket(packet, udp ? bytes.u16(header.payload_offset) : 0);
        }
        if (its == nullptr) {
            ++no_socket_;
            continue;
        }
        if (count != 0 && (its != socket || header.fragment)) break;
        if (header.fragment) {
            its->send_whole(bytes.first(header.total_size), header.destination);
            continue;
        }
        socket = its;
        payloads[count] = {const_cast<uint8_t*>(bytes.data()) + start, header.total_size - start};
        packet.payloads = {&payloads[count++], 1};
        if (!bursts.empty() && may_follow(bursts.back(), packet)) {
            bursts.back().payloads = {bursts.back().payloads.data(), bursts.back().payloads.size() + 1};
        } else {
            bursts.push_back(packet);
        }
    }
    if (socket != nullptr) socket->send(bursts, allocate_error);
    return first;
}

void SocketElement::take_state(Element* old, ErrorHandler* /*errh*/) {
    if (const auto* previous = static_cast<SocketElement*>(old->cast(class_name())))
        no_socket_ = previous->no_socket_.load();
}

uint64_t SocketElement::total(std::atomic<uint64_t> kernel::EspSocket::*counter) const {
    uint64_t sum = 0;
    for (const auto& socket : sockets_) sum += *socket.*counter;
    return sum;
}

void SocketElement::add_handlers() {
    using Self = SocketElement;
    add_reader(this, "count", [](Self& self) { return std::to_string(self.total(&kernel::EspSocket::sent)); });
    add_reader(this, "received",
               [](Self& self) { return std::to_string(self.total(&kernel::EspSocket::received)); });
    add_reader(this, "drops", [](Self& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](Self& self) { return json_of(self.drop_counts()); });
}

}  // namespace egw
