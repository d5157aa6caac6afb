#include "dpdk/af_packet.hh"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <sys/mman.h>

#include <filesystem>

#include "host/text.hh"

namespace egw::dpdk {
namespace {

constexpr size_t type_offset = 2 * size_t{ETH_ALEN}, vlan_tag_size = 4;
constexpr int merged_bytes = 8 << 20;  // of arrivals that wait outside the ring

unsigned device_argument(const rte_eth_dev_info& device, std::string_view prefix, unsigned otherwise) {
    const rte_devargs* arguments = rte_dev_devargs(device.device);
    if (arguments == nullptr || arguments->args == nullptr) return otherwise;
    for (const std::string_view argument : host::split(arguments->args, ",")) {
        if (argument.starts_with(prefix)) return std::stoul(std::string(argument.substr(prefix.size())));
    }
    return otherwise;
}

template <typename Value = unsigned>
Value option_of(int socket, int name) {
    Value value{};
    socklen_t size = sizeof value;
    getsockopt(socket, SOL_PACKET, name, &value, &size);
    return value;
}

void require(bool done) {
    if (!done) throw std::system_error(errno, std::generic_category(), "cannot set up the af_packet socket");
}

template <typename Value>
void set_option(int socket, int name, const Value& value) {
    require(setsockopt(socket, SOL_PACKET, name, &value, sizeof value) == 0);
}

// The driver binds to the interface and sets PACKET_LOSS, which a capture socket has no use for.
bool is_driver_socket(int descriptor, unsigned interface_index) {
    sockaddr_ll address{};
    socklen_t size = sizeof address;
    return getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
           address.sll_family == AF_PACKET && static_cast<unsigned>(address.sll_ifindex) == interface_index &&
           option_of(descriptor, PACKET_LOSS) != 0;
}

void join(int socket, Fanout& fanout) {
    const unsigned mode = (fanout.by_addresses ? PACKET_FANOUT_CBPF : PACKET_FANOUT_HASH) |
                          (fanout.group ? 0 : PACKET_FANOUT_FLAG_UNIQUEID);
    set_option(socket, PACKET_FANOUT, mode << 16 | fanout.group.value_or(0));
    fanout.group = option_of(socket, PACKET_FANOUT);
    sock_filter hash_of_ipv4_addresses[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(SKF_NET_OFF + 12)),
        BPF_STMT(BPF_MISC | BPF_TAX, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(SKF_NET_OFF + 16)),
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
        BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 0x9e3779b9),
        BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 16),
        BPF_STMT(BPF_RET | BPF_A, 0)};
    if (fanout.by_addresses)
        set_option(socket, PACKET_FANOUT_DATA,
                   sock_fprog{std::size(hash_of_ipv4_addresses), hash_of_ipv4_addresses});
}

// Past any VLAN tags.
size_t ip_offset_in(Bytes frame) {
    size_t at = type_offset;
    while (at + 2 <= frame.size() && (frame.u16(at) == ETH_P_8021Q || frame.u16(at) == ETH_P_8021AD))
        at += vlan_tag_size;
    return at + 2;
}

}  // namespace

RingLayout::RingLayout(const rte_eth_dev_info& device)
    : block_size(device_argument(device, "blocksz=", getpagesize())),
      frame_size(device_argument(device, "framesz=", 2048)),
      frame_count(device_argument(device, "framecnt=", 512)) {}

void stop_driver_receiving(const rte_eth_dev_info& device) {
    sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
    const sock_fprog filter{1, &drop_all};
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", unreadable)) {
        const int descriptor = std::stoi(entry.path().filename());
        if (is_driver_socket(descriptor, device.if_index))
            setsockopt(descriptor, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    }
}

PacketReceiver::PacketReceiver(unsigned interface_index, const RingLayout& layout, Fanout* fanout)
    : layout_(layout),
      socket_(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot open an af_packet socket"),
      whole_(sizeof(kernel::VirtioHeader) + ETH_HLEN + 2 * vlan_tag_size + ipv6_header_size + limits::packet_size) {
    const int own = descriptor();
    set_option(own, PACKET_VERSION, int{TPACKET_V2});
    set_option(own, PACKET_VNET_HDR, 1);
    set_option(own, PACKET_COPY_THRESH, 1);  // what is too long for a slot also goes to the socket's queue
    if (setsockopt(own, SOL_SOCKET, SO_RCVBUFFORCE, &merged_bytes, sizeof merged_bytes) != 0)
        setsockopt(own, SOL_SOCKET, SO_RCVBUF, &merged_bytes, sizeof merged_bytes);
    // With `qdisc_bypass=0`, it would otherwise get the port's own frames.
    sock_filter not_outgoing[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_PKTTYPE)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 0, 1), BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)};
    const sock_fprog filter{std::size(not_outgoing), not_outgoing};
    require(setsockopt(own, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0);
    const tpacket_req ring{layout.block_size, layout.frame_count / (layout.block_size / layout.frame_size),
                           layout.frame_size, layout.frame_count};
    set_option(own, PACKET_RX_RING, ring);

    sockaddr_ll address{};
    address.sll_family = AF_PACKET;
    address.sll_protocol = htons(ETH_P_ALL);
    address.sll_ifindex = static_cast<int>(interface_index);
    require(bind(own, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
    if (fanout != nullptr) join(own, *fanout);
    const size_t size = size_t{ring.tp_block_size} * ring.tp_block_nr;
    void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, own, 0);
    require(mapped != MAP_FAILED);
    ring_ = {static_cast<uint8_t*>(mapped), size};
}

PacketReceiver::~PacketReceiver() {
    munmap(ring_.data(), ring_.size());
}

PacketReceiver::Result PacketReceiver::receive(const kernel::Allocate& allocate) {
    const size_t in_a_block = layout_.block_size / layout_.frame_size;
    const MutableBytes slot = ring_.slice(
        next_ / in_a_block * layout_.block_size + next_ % in_a_block * layout_.frame_size, layout_.frame_size);
    auto& header = *reinterpret_cast<tpacket2_hdr*>(slot.data());
    if ((__atomic_load_n(&header.tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER) == 0) return Result::none_waiting;
    const Result result = write_frames(header, slot, allocate);
    __atomic_store_n(&header.tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
    next_ = (next_ + 1) % layout_.frame_count;
    return result;
}

PacketReceiver::Result PacketReceiver::write_frames(const tpacket2_hdr& header, MutableBytes slot,
                                                    const kernel::Allocate& allocate) {
    constexpr size_t lead = sizeof(kernel::VirtioHeader);
    MutableBytes arrival = slot.slice(header.tp_mac - lead, lead + header.tp_snaplen);
    if ((header.tp_status & TP_STATUS_COPY) != 0) {
        ssize_t size = recv(descriptor(), whole_.data(), whole_.size(), 0);
        if (size < 0 && errno == ENETDOWN)
            size = recv(descriptor(), whole_.data(), whole_.size(), 0);  // an earlier error
        arrival = MutableBytes(whole_).first(std::max<ssize_t>(size, 0));
    }
    if (arrival.size() != lead + header.tp_len || header.tp_len < ETH_HLEN) return Result::cut_short;

    auto offload = arrival.load<kernel::VirtioHeader>(0);
    MutableBytes frame = arrival.from(lead);
    if ((header.tp_status & TP_STATUS_VLAN_VALID) != 0) {  // the kernel has taken the tag out
        frame = arrival.from(lead - vlan_tag_size);
        memmove(frame.data(), frame.data() + vlan_tag_size, type_offset);
        frame.set_u16(type_offset,
                      (header.tp_status & TP_STATUS_VLAN_TPID_VALID) != 0 ? header.tp_vlan_tpid : ETH_P_8021Q);
        frame.set_u16(type_offset + 2, header.tp_vlan_tci);
        offload.checksum_start += vlan_tag_size;
    }
    return kernel::segment(offload, frame, ip_offset_in(frame), allocate) ? Result::written : Result::bad_offload;
}

uint64_t PacketReceiver::take_drops() const {
    return option_of<tpacket_stats>(descriptor(), PACKET_STATISTICS).tp_drops;
}

}  // namespace egw::dpdk
