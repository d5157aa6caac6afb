// One of the kernel's UDP or raw ESP sockets, which takes and gives whole IP packets. It outlives graphs, so
// datagrams wait in its buffer during a hot-swap.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "host/descriptor.hh"
#include "kernel/handover.hh"
#include "shared/drop_reasons.hh"

namespace egw::kernel {

struct SocketName {
    Address address;  // all zeros, with a version, for every address
    uint8_t protocol = protocol::udp;
    uint16_t port = 0;         // of UDP; 0 lets the kernel choose
    std::string interface {};  // none for all

    bool operator<(const SocketName& other) const {
        return std::tie(address, protocol, port, interface) <
               std::tie(other.address, other.protocol, other.port, other.interface);
    }
};

struct Peer {
    Address address;
    uint16_t port = 0;
};

// Packets that the kernel can take in one piece: they have the same headers, and all but the last the same size.
struct Burst {
    static constexpr size_t most = 64;  // Linux's limit for UDP

    IpHeader header;  // of the first
    uint16_t remote_port = 0;
    std::span<iovec> payloads;  // what follows the UDP header, or for bare ESP the IP header
};

class EspSocket {
public:
    // Throws std::system_error.
    EspSocket(SocketName name, uint32_t mark);

    const SocketName& name() const { return name_; }
    int descriptor() const { return descriptor_.get(); }
    Handover& handover() { return handover_; }
    uint32_t mark() const { return mark_; }
    uint64_t overflows() const;  // arrivals that found the buffer full

    // Writes what has arrived, with IP and UDP headers, and an ICMP too-big error for each that the kernel has had.
    // With `only`, others' datagrams are counted as unexpected, and the peer's are addressed to its own port at no
    // address. Returns false if no more is waiting. One thread at a time may receive.
    bool receive(const Allocate& allocate, const Peer* only = nullptr);

    // For any thread. What is over the path's MTU goes in fragments, and its too-big error is written.
    void send(std::span<const Burst> bursts, const Allocate& allocate_error);

    // For a packet that only its own headers describe: a fragment of IPv6.
    void send_whole(Bytes packet, const Address& destination);

    std::atomic<uint64_t> sent{0}, received{0}, unsent{0}, unexpected{0};

private:
    struct Control;
    struct Message;

    void open_socket();
    void send_alike(std::span<const Burst> bursts, const Allocate& allocate_error);
    void send_again(const Burst& burst, int error, const Allocate& allocate_error);
    bool send_one(const Burst& burst);
    void prepare(Message& message, const Burst& burst, bool with_source) const;
    void set_dont_fragment(bool wanted);
    bool is_own(const Address& source);
    void write_arrival(const msghdr& message, Bytes data, const Peer* only, const Allocate& allocate);
    uint32_t read_errors(const Allocate& allocate);
    void write_too_big(const Address& destination, Bytes payload, uint32_t mtu, const Allocate& allocate) const;
    void write_headers(MutableBytes packet, IpHeader header, uint16_t source_port, uint16_t destination_port) const;

    bool is_ipv4() const { return name_.address.version == 4; }
    bool is_udp() const { return name_.protocol == protocol::udp; }
    size_t headers_size() const { return ip_header_size(name_.address.version) + (is_udp() ? udp_header_size : 0); }

    const SocketName name_;
    const uint32_t mark_;
    Handover handover_;
    host::Descriptor descriptor_;
    size_t longest_arrival_ = 1;  // lately

    std::mutex sending_;                 // guards the rest
    std::optional<bool> dont_fragment_;  // unknown while another router shares the socket
    std::set<Address> foreign_sources_;  // that the kernel has refused lately
    std::chrono::steady_clock::time_point foreign_until_;
};

}  // namespace egw::kernel
