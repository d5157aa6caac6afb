#include "kernel/esp_socket.hh"

#include <linux/errqueue.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>

#include <algorithm>
#include <memory>

#include "host/icmp.hh"
#include "host/sa_text.hh"
#include "host/socket_address.hh"
#include "wire/esp.hh"

namespace egw::kernel {
namespace {

constexpr int buffer_bytes = 4 << 20;
constexpr size_t messages_at_once = 32;
constexpr size_t bytes_at_once = 128 << 10;        // so that merged messages make about one batch
constexpr size_t arrival_size = (64 << 10) + 320;  // the excess gives each one other cache sets
constexpr size_t errors_at_once = 64;

template <typename Value>
bool set_option(int socket, int level, int name, const Value& value) {
    return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

template <typename Value>
void add_control(msghdr& message, int level, int type, const Value& value) {
    auto* control = reinterpret_cast<cmsghdr*>(static_cast<char*>(message.msg_control) + message.msg_controllen);
    memset(control, 0, CMSG_SPACE(sizeof value));
    *control = {CMSG_LEN(sizeof value), level, type};
    memcpy(CMSG_DATA(control), &value, sizeof value);
    message.msg_controllen += CMSG_SPACE(sizeof value);
}

Bytes find_control(const msghdr& message, int level, int type) {
    for (cmsghdr* one = CMSG_FIRSTHDR(&message); one != nullptr;
         one = CMSG_NXTHDR(const_cast<msghdr*>(&message), one)) {
        if (one->cmsg_level == level && one->cmsg_type == type)
            return {CMSG_DATA(one), one->cmsg_len - CMSG_LEN(0)};
    }
    return {};
}

template <typename Value>
MutableBytes bytes_in(Value& value) {
    return {reinterpret_cast<uint8_t*>(&value), sizeof value};
}

std::string describe(const SocketName& name) {
    return (name.protocol == protocol::udp ? "UDP port " + std::to_string(name.port) : "ESP") + " at " +
           host::to_text(name.address) + (name.interface.empty() ? "" : " on " + name.interface);
}

}  // namespace

// Room for every control message that we send or ask for.
struct EspSocket::Control {
    alignas(cmsghdr) char bytes[256];
};

struct EspSocket::Message {
    msghdr header;
    host::SocketAddress peer;
    Control control;
};

EspSocket::EspSocket(SocketName name, uint32_t mark)
    : name_(std::move(name)), mark_(mark), handover_(describe(name_)), descriptor_(handover_.take_descriptor()) {
    if (descriptor() < 0) open_socket();
}

void EspSocket::open_socket() {
    const int type = (is_udp() ? SOCK_DGRAM : SOCK_RAW) | SOCK_NONBLOCK | SOCK_CLOEXEC;
    descriptor_ = {socket(is_ipv4() ? AF_INET : AF_INET6, type, name_.protocol), describe(name_)};
    const int own = descriptor();
    for (const auto& [forced, plain] : {std::pair{SO_RCVBUFFORCE, SO_RCVBUF}, {SO_SNDBUFFORCE, SO_SNDBUF}}) {
        if (!set_option(own, SOL_SOCKET, forced, buffer_bytes)) set_option(own, SOL_SOCKET, plain, buffer_bytes);
    }
    if (is_ipv4()) {
        for (const int option : {IP_PKTINFO, IP_RECVTOS, IP_RECVTTL, IP_RECVERR, IP_FREEBIND})
            set_option(own, SOL_IP, option, 1);
        set_option(own, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DONT);
    } else {
        for (const int option :
             {IPV6_V6ONLY, IPV6_RECVPKTINFO, IPV6_RECVTCLASS, IPV6_RECVHOPLIMIT, IPV6_RECVERR, IPV6_FREEBIND})
            set_option(own, SOL_IPV6, option, 1);
    }
    if (is_udp()) set_option(own, SOL_UDP, UDP_GRO, 1);
    if (mark_ != 0 && !set_option(own, SOL_SOCKET, SO_MARK, mark_))
        throw std::system_error(errno, std::generic_category(), "MARK");

    host::SocketAddress address(name_.address, name_.port);
    const std::string& interface = name_.interface;
    if ((!interface.empty() &&
         setsockopt(own, SOL_SOCKET, SO_BINDTODEVICE, interface.data(), interface.size()) != 0) ||
        bind(own, address.get(), address.size()) != 0) {
        throw std::system_error(errno, std::generic_category(), describe(name_));
    }
    // FREEBIND was for an address that comes later. It would also let IPv6 send from any address.
    if (!is_ipv4()) set_option(own, SOL_IPV6, IPV6_FREEBIND, 0);
}

uint64_t EspSocket::overflows() const {
    uint32_t figures[SK_MEMINFO_VARS] = {};
    socklen_t size = sizeof figures;
    getsockopt(descriptor(), SOL_SOCKET, SO_MEMINFO, figures, &size);
    return figures[SK_MEMINFO_DROPS];
}

bool EspSocket::receive(const Allocate& allocate, const Peer* only) {
    static thread_local const std::unique_ptr<uint8_t[]> memory(new uint8_t[messages_at_once * arrival_size]);
    mmsghdr messages[messages_at_once];
    iovec rooms[messages_at_once];
    host::SocketAddress senders[messages_at_once];
    Control controls[messages_at_once];
    for (size_t i = 0; i < messages_at_once; ++i) {
        rooms[i] = {&memory[i * arrival_size], arrival_size};
        messages[i].msg_hdr = {senders[i].get(), sizeof senders[i],  &rooms[i], 1,
                               &controls[i],     sizeof controls[i], 0};
    }
    const size_t most = std::clamp<size_t>(bytes_at_once / longest_arrival_, 2, messages_at_once);
    const int count = recvmmsg(descriptor(), messages, most, 0, nullptr);
    if (count <= 0) read_errors(allocate);
    longest_arrival_ = longest_arrival_ / 2 + 1;
    for (int i = 0; i < count; ++i) {
        longest_arrival_ = std::max<size_t>(longest_arrival_, messages[i].msg_len);
        write_arrival(messages[i].msg_hdr, {&memory[i * arrival_size], messages[i].msg_len}, only, allocate);
    }
    return std::cmp_equal(count, most);
}

// The UDP checksum has been checked, and is left 0.
void EspSocket::write_headers(MutableBytes packet, IpHeader header, uint16_t source_port,
                              uint16_t destination_port) const {
    header.total_size = packet.size();
    header.protocol = name_.protocol;
    write_ip_header(packet, header, 0);
    const size_t at = ip_header_size(header.version());
    if (is_udp())
        packet.set_u64(at,
                       uint64_t{source_port} << 48 | uint64_t{destination_port} << 32 | (packet.size() - at) << 16);
}

// With UDP_GRO, one message holds several datagrams.
void EspSocket::write_arrival(const msghdr& message, Bytes data, const Peer* only, const Allocate& allocate) {
    const int level = is_ipv4() ? SOL_IP : SOL_IPV6;
    const auto& sender = *static_cast<const host::SocketAddress*>(message.msg_name);
    const Bytes called = find_control(message, level, is_ipv4() ? IP_PKTINFO : IPV6_PKTINFO);
    const Bytes traffic_class = find_control(message, level, is_ipv4() ? IP_TOS : IPV6_TCLASS);
    const Bytes hop_limit = find_control(message, level, is_ipv4() ? IP_TTL : IPV6_HOPLIMIT);
    const Bytes merged = find_control(message, SOL_UDP, UDP_GRO);
    if (called.empty() || traffic_class.empty() || hop_limit.empty() || data.empty()) return;
    IpHeader header;
    header.source = sender.address();
    header.destination =
        is_ipv4() ? Address::read_ipv4(called, offsetof(in_pktinfo, ipi_addr)) : Address::read_ipv6(called, 0);
    header.traffic_class = traffic_class[0];  // x86 has the low byte of an int first
    header.hop_limit = hop_limit[0];
    const bool broadcast =
        is_ipv4() && header.destination != Address::read_ipv4(called, offsetof(in_pktinfo, ipi_spec_dst));
    if (only != nullptr && (only->address != header.source || only->port != sender.port())) {
        ++unexpected;
        return;
    }
    if (broadcast || header.destination.multicast()) return;
    if (only != nullptr) header.destination = name_.address;
    if (is_ipv4() && !is_udp()) data = data.from((data[0] & 0x0f) * size_t{4});  // it has its IP header

    const size_t each = merged.empty() ? data.size() : std::max(merged.load<int>(0), 1);
    uint64_t count = 0;
    for (; !data.empty(); data = data.from(std::min(each, data.size())), ++count) {
        const Bytes payload = data.first(std::min(each, data.size()));
        const MutableBytes packet = allocate(headers_size() + payload.size());
        if (packet.empty()) continue;
        write_headers(packet, header, sender.port(), only != nullptr ? only->port : name_.port);
        packet.set(headers_size(), payload);
    }
    received += count;
}

// Empties the error queue. Returns the MTU for which the kernel itself has refused a packet, or 0.
uint32_t EspSocket::read_errors(const Allocate& allocate) {
    uint32_t local_mtu = 0;
    for (size_t i = 0; i < errors_at_once; ++i) {
        uint8_t quoted[esp_header_size];
        iovec room{quoted, sizeof quoted};
        host::SocketAddress destination;
        Control control;
        msghdr message{destination.get(), sizeof destination, &room, 1, &control, sizeof control, 0};
        const ssize_t size = recvmsg(descriptor(), &message, MSG_ERRQUEUE);
        if (size < 0) break;
        const Bytes found =
            find_control(message, is_ipv4() ? SOL_IP : SOL_IPV6, is_ipv4() ? IP_RECVERR : IPV6_RECVERR);
        const auto error = found.empty() ? sock_extended_err{} : found.load<sock_extended_err>(0);
        if (error.ee_errno != EMSGSIZE) continue;
        if (error.ee_origin == SO_EE_ORIGIN_LOCAL) {
            local_mtu = error.ee_info;
        } else {
            write_too_big(destination.address(), {quoted, static_cast<size_t>(size)}, error.ee_info, allocate);
        }
    }
    return local_mtu;
}

// The error that EnclaveESPDecap would have read from a port. It needs only the quoted destination and SPI.
void EspSocket::write_too_big(const Address& destination, Bytes payload, uint32_t mtu,
                              const Allocate& allocate) const {
    if (payload.size() < esp_header_size || payload.u32(0) == 0 || (is_udp() && name_.port != nat_traversal_port))
        return;
    Buffer quote(headers_size() + esp_header_size);
    const IpHeader header{name_.address, destination, static_cast<uint32_t>(quote.size())};
    write_headers(quote, header, nat_traversal_port, nat_traversal_port);
    MutableBytes(quote).set(headers_size(), payload.first(esp_header_size));
    const MutableBytes error = allocate(ip_header_size(header.version()) + icmp_header_size + quote.size());
    if (!error.empty())
        write_icmp_error(error, destination, quote, header,
                         IcmpError::too_big(std::min<uint32_t>(mtu, UINT16_MAX)));
}

bool EspSocket::is_own(const Address& source) {
    if (!foreign_sources_.empty() && std::chrono::steady_clock::now() > foreign_until_) foreign_sources_.clear();
    return (source.high | source.low) != 0 && !foreign_sources_.contains(source);
}

void EspSocket::prepare(Message& message, const Burst& burst, bool with_source) const {
    const IpHeader& header = burst.header;
    message.peer = {header.destination, burst.remote_port};
    msghdr& made = message.header = {message.peer.get(),
                                     message.peer.size(),
                                     burst.payloads.data(),
                                     burst.payloads.size(),
                                     &message.control,
                                     0,
                                     0};
    if (with_source && is_ipv4()) {
        in_pktinfo source{};
        header.source.write(bytes_in(source), offsetof(in_pktinfo, ipi_spec_dst));
        add_control(made, SOL_IP, IP_PKTINFO, source);
    } else if (with_source) {
        in6_pktinfo source{};
        header.source.write(bytes_in(source), 0);
        add_control(made, SOL_IPV6, IPV6_PKTINFO, source);
    }
    if (header.traffic_class != 0)
        add_control(made, is_ipv4() ? SOL_IP : SOL_IPV6, is_ipv4() ? IP_TOS : IPV6_TCLASS,
                    int{header.traffic_class});
    if (burst.payloads.size() > 1)
        add_control(made, SOL_UDP, UDP_SEGMENT, static_cast<uint16_t>(burst.payloads[0].iov_len));
}

// It is an option of the socket, and not of a message.
void EspSocket::set_dont_fragment(bool wanted) {
    static_assert(IP_PMTUDISC_DO == IPV6_PMTUDISC_DO && IP_PMTUDISC_DONT == IPV6_PMTUDISC_DONT);
    if (dont_fragment_ == wanted && !handover_.shared()) return;
    dont_fragment_ = handover_.shared() ? std::nullopt : std::optional(wanted);
    set_option(descriptor(), is_ipv4() ? SOL_IP : SOL_IPV6, is_ipv4() ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER,
               wanted ? IP_PMTUDISC_DO : IP_PMTUDISC_DONT);
}

void EspSocket::send(std::span<const Burst> bursts, const Allocate& allocate_error) {
    const std::lock_guard held(sending_);
    while (!bursts.empty()) {
        size_t count = 1;
        while (count < std::min(bursts.size(), messages_at_once) &&
               bursts[count].header.dont_fragment == bursts[0].header.dont_fragment)
            ++count;
        send_alike(bursts.first(count), allocate_error);
        bursts = bursts.subspan(count);
    }
}

void EspSocket::send_alike(std::span<const Burst> bursts, const Allocate& allocate_error) {
    Message messages[messages_at_once];
    mmsghdr headers[messages_at_once];
    for (size_t i = 0; i < bursts.size(); ++i) {
        prepare(messages[i], bursts[i], is_own(bursts[i].header.source));
        headers[i].msg_hdr = messages[i].header;
    }
    for (size_t done = 0; done < bursts.size();) {
        set_dont_fragment(bursts[0].header.dont_fragment);
        const int count = sendmmsg(descriptor(), headers + done, bursts.size() - done, 0);
        if (count <= 0) send_again(bursts[done++], errno, allocate_error);
        for (int i = 0; i < count; ++i) sent += bursts[done++].payloads.size();
    }
}

bool EspSocket::send_one(const Burst& burst) {
    Message message;
    prepare(message, burst, is_own(burst.header.source));
    set_dont_fragment(burst.header.dont_fragment);
    const bool taken = sendmsg(descriptor(), &message.header, 0) >= 0;
    if (taken) sent += burst.payloads.size();
    return taken;
}

// A call also fails for an ICMP error about an earlier packet, and a burst fails if its device or its path cannot
// take it in one piece. So each packet gets another try, alone.
void EspSocket::send_again(const Burst& burst, int error, const Allocate& allocate_error) {
    if (error == EAGAIN || error == ENOBUFS) {
        unsent += burst.payloads.size();
        return;
    }
    read_errors(allocate_error);
    Burst one = burst;
    for (size_t i = 0; i < burst.payloads.size(); ++i) {
        one.payloads = burst.payloads.subspan(i, 1);
        if (send_one(one)) continue;
        const Address& source = one.header.source;
        if (errno == EMSGSIZE) {
            const Bytes payload(static_cast<uint8_t*>(one.payloads[0].iov_base), one.payloads[0].iov_len);
            if (const uint32_t mtu = read_errors(allocate_error))
                write_too_big(one.header.destination, payload, mtu, allocate_error);
            one.header.dont_fragment = false;
            if (!send_one(one)) ++unsent;
        } else if ((errno == ENETUNREACH || errno == EINVAL) && is_own(source)) {
            // The source may be an address that this machine has lost, or the peer's under `forward`.
            if (foreign_sources_.empty())
                foreign_until_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
            foreign_sources_.insert(source);
            if (send_one(one)) continue;
            foreign_sources_.erase(source);
            ++unsent;
        } else {
            ++unsent;
        }
    }
}

void EspSocket::send_whole(Bytes packet, const Address& destination) {
    host::SocketAddress peer(destination, 0);
    const std::lock_guard held(sending_);
    const bool taken = set_option(descriptor(), SOL_IPV6, IPV6_HDRINCL, 1) &&
                       sendto(descriptor(), packet.data(), packet.size(), 0, peer.get(), peer.size()) >= 0;
    set_option(descriptor(), SOL_IPV6, IPV6_HDRINCL, 0);
    ++(taken ? sent : unsent);
}

}  // namespace egw::kernel
