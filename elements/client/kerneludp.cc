#include "client/kerneludp.hh"

#include <netinet/in.h>
#include <sys/socket.h>

#include "host/descriptor.hh"
#include "host/sa_text.hh"
#include "shared/ip_packet.hh"
#include "shared/registry.hh"

namespace egw {

struct KernelUDP::Socket {
    Socket() {
        constexpr int room = 4 << 20;
        for (const auto& [forced, plain] : {std::pair{SO_RCVBUFFORCE, SO_RCVBUF}, {SO_SNDBUFFORCE, SO_SNDBUF}}) {
            if (setsockopt(descriptor.get(), SOL_SOCKET, forced, &room, sizeof room) != 0)
                setsockopt(descriptor.get(), SOL_SOCKET, plain, &room, sizeof room);
        }
    }

    host::Descriptor descriptor{socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
    std::atomic<uint64_t> sent{0}, received{0}, not_udp{0}, unsent{0}, unknown_sources{0};
};

namespace {

constexpr size_t datagrams_at_once = 64, longest_datagram = 9216;
constexpr size_t udp_lead = ipv4_header_size + udp_header_size;

Registry<std::string, KernelUDP::Socket> udp_sockets;

}  // namespace

int KernelUDP::configure(Vector<String>& conf, ErrorHandler* errh) {
    if (Args(conf, this, errh)
            .read_mp("ADDRESS", text_arg(host::parse_address), address_)
            .read_mp("PORT", number_arg(1, UINT16_MAX), port_)
            .complete() < 0)
        return -1;
    return address_.version == 4 ? 0 : errh->error("ADDRESS: expected an IPv4 address");
}

int KernelUDP::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        socket_ = udp_sockets.find_or_make(name().c_str(), [] { return std::make_unique<Socket>(); });
        task_.initialize(this, true);
    });
}

// Runs once, when the graph is live. Until then the old graph is listening.
bool KernelUDP::run_task(Task* /*task*/) {
    add_select(socket_->descriptor.get(), SELECT_READ);
    return true;
}

void KernelUDP::push_batch(int /*port*/, PacketBatch* batch) {
    sockaddr_in peer{AF_INET, htons(port_), {htonl(address_.high >> 32)}, {}};
    for (Packet* packet = batch->first(); packet != nullptr;) {
        mmsghdr messages[datagrams_at_once];
        iovec payloads[datagrams_at_once];
        Packet* const first = packet;
        unsigned count = 0;
        for (; packet != nullptr && count < datagrams_at_once; packet = packet->next()) {
            const Bytes bytes = bytes_of(packet);
            if (bytes.size() < udp_lead || bytes[0] != 0x45 || bytes[9] != protocol::udp) {
                ++socket_->not_udp;
                continue;
            }
            payloads[count] = {const_cast<uint8_t*>(bytes.data()) + udp_lead, bytes.size() - udp_lead};
            messages[count] = {{&peer, sizeof peer, &payloads[count], 1, nullptr, 0, 0}, 0};
            ++count;
        }
        for (unsigned done = 0; done < count;) {
            const int sent = sendmmsg(socket_->descriptor.get(), messages + done, count - done, 0);
            (sent > 0 ? socket_->sent : socket_->unsent) += std::max(sent, 1);
            done += std::max(sent, 1);
        }
        for (Packet* gone = first; gone != packet;) std::exchange(gone, gone->next())->kill();
    }
}

void KernelUDP::selected(int descriptor, int /*mask*/) {
    static thread_local Buffer memory(datagrams_at_once * (udp_lead + longest_datagram));
    mmsghdr messages[datagrams_at_once];
    iovec payloads[datagrams_at_once];
    sockaddr_in senders[datagrams_at_once];
    const auto room_of = [](size_t i) { return MutableBytes(memory).from(i * (udp_lead + longest_datagram)); };
    for (size_t i = 0; i < datagrams_at_once; ++i) {
        payloads[i] = {room_of(i).data() + udp_lead, longest_datagram};
        messages[i] = {{&senders[i], sizeof senders[i], &payloads[i], 1, nullptr, 0, 0}, 0};
    }
    const int count = recvmmsg(descriptor, messages, datagrams_at_once, 0, nullptr);
    BatchBuilder arrivals;
    for (int i = 0; i < count; ++i) {
        if (ntohl(senders[i].sin_addr.s_addr) != address_.high >> 32 || ntohs(senders[i].sin_port) != port_ ||
            (messages[i].msg_hdr.msg_flags & MSG_TRUNC) != 0) {
            ++socket_->unknown_sources;
            continue;
        }
        const MutableBytes bytes = room_of(i).first(udp_lead + messages[i].msg_len);
        write_ip_header(bytes, {address_, {0, 0, 4}, static_cast<uint32_t>(bytes.size()), 0, protocol::udp}, 0);
        bytes.set_u64(ipv4_header_size,
                      uint64_t{port_} << 48 | uint64_t{port_} << 32 | (bytes.size() - ipv4_header_size) << 16);
        if (Packet* packet = make_ip_packet(bytes)) arrivals.append(packet);
        ++socket_->received;
    }
    arrivals.push_to(*this, 0);
}

DropCounts KernelUDP::drop_counts() const {
    return {{"not_udp", socket_->not_udp}, {"unsent", socket_->unsent}, {"stranger", socket_->unknown_sources}};
}

void KernelUDP::add_handlers() {
    add_reader(this, "count", [](KernelUDP& self) { return std::to_string(self.socket_->sent); });
    add_reader(this, "received", [](KernelUDP& self) { return std::to_string(self.socket_->received); });
    add_reader(this, "drops", [](KernelUDP& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](KernelUDP& self) { return json_of(self.drop_counts()); });
}

}  // namespace egw
