#include "sockets/interface.hh"

#include <lwip/init.h>
#include <lwip/ip4.h>
#include <lwip/priv/tcp_priv.h>
#include <lwip/timeouts.h>

#include "common/crypto.hh"
#include "sockets/guards.hh"
#include "wire/checksum.hh"

namespace egw::sockets {
namespace {

netif interface;
client::DataPath* outward;
uint64_t timers_run_at;
uint64_t unsent;

// The outer header copies the traffic class, and an echo reply would have its request's (trust rule 8).
err_t output(netif* /*interface*/, pbuf* packet, const ip4_addr_t* /*next_hop*/) try {
    Buffer joined;
    Bytes bytes(static_cast<const uint8_t*>(packet->payload), packet->len);
    if (IpPacket whole; packet->next != nullptr || bytes[1] != 0) {
        joined.resize(packet->tot_len);
        pbuf_copy_partial(packet, joined.data(), packet->tot_len, 0);
        if (whole.read(joined)) set_traffic_class(whole, 0);
        bytes = joined;
    }
    if (outward == nullptr || !outward->send(bytes)) ++unsent;  // it is lost, as on any network
    return ERR_OK;
} catch (const std::bad_alloc&) {
    return ERR_MEM;
}

// RFC 1122 4.2.2.13: a SYN past the old connection's numbers ends TIME-WAIT. lwIP would keep its sender waiting.
void make_way_for(Bytes bytes) {
    IpHeader header;
    if (!parse_ip_headers(bytes, header) || header.protocol != IP_PROTO_TCP || header.fragment) return;
    const Bytes segment = bytes.from(header.payload_offset);
    if (segment.size() < TCP_HLEN || (segment[13] & (TCP_SYN | TCP_ACK | TCP_RST)) != TCP_SYN) return;
    for (tcp_pcb* old = tcp_tw_pcbs; old != nullptr; old = old->next) {
        if (old->remote_port == segment.u16(0) && old->local_port == segment.u16(2) &&
            lwip_ntohl(old->remote_ip.addr) == bytes.u32(12) && TCP_SEQ_GEQ(segment.u32(4), old->rcv_nxt)) {
            return tcp_abort(old);
        }
    }
}

}  // namespace

void start_stack() {
    if (netif_default != nullptr) return;
    lwip_init();
    netif_add_noaddr(
        &interface, nullptr, [](netif*) -> err_t { return ERR_OK; }, ip4_input);
    interface.output = output;
    netif_set_default(&interface);
    netif_set_link_up(&interface);
    netif_set_up(&interface);
}

void set_data_path(client::DataPath* data_path) {
    outward = data_path;
}

void configure_interface(const client::InterfaceConfig& interface_config) {
    if (interface_config.address.version != 4) return;
    start_stack();
    const ip4_addr_t address{to_lwip(interface_config.address)};
    netif_set_addr(&interface, &address, IP4_ADDR_BROADCAST, nullptr);
    interface.mtu = interface_config.mtu;
}

std::optional<Address> interface_address() {
    return interface.mtu == 0 ? std::nullopt : std::optional(from_lwip(interface.ip_addr.addr));
}

void deliver(Bytes packet) {
    if (interface.mtu == 0 || packet.size() < IP_HLEN || ends_past_any_datagram(packet)) return;
    pbuf* copy = pbuf_alloc(PBUF_RAW, packet.size(), PBUF_RAM);
    if (copy == nullptr) return;
    make_way_for(packet);
    pbuf_take(copy, packet.data(), packet.size());
    ip4_input(copy, &interface);
}

void run_timers(uint64_t milliseconds) {
    timers_run_at = milliseconds;
    if (sys_timeouts_sleeptime() != 0) return;
    guard_window_probes();
    sys_check_timeouts();
}

uint64_t unsent_packets() {
    return unsent;
}

}  // namespace egw::sockets

extern "C" uint32_t sys_now() {
    return egw::sockets::timers_run_at;
}

uint32_t sockets_random() {
    std::array<uint8_t, 4> bytes;
    if (!egw::platform::fill_random(bytes)) abort();
    return egw::Bytes(bytes).u32(0);
}

// Four sums of 32-bit words in the CPU's order, which the compiler keeps in vector registers (RFC 1071 2).
uint16_t sockets_checksum(const void* start, int size) {
    const egw::Bytes bytes(static_cast<const uint8_t*>(start), size);
    using Words = uint64_t __attribute__((vector_size(16)));
    Words low{}, high{};
    size_t at = 0;
    for (; at + sizeof(Words) <= bytes.size(); at += sizeof(Words)) {
        Words words;
        __builtin_memcpy(&words, bytes.data() + at, sizeof words);
        low += words & 0xffffffff;
        high += words >> 32;
    }
    const auto whole_blocks = static_cast<uint16_t>(~egw::Checksum(low[0] + low[1] + high[0] + high[1]).field());
    return lwip_htons(static_cast<uint16_t>(~egw::Checksum(lwip_htons(whole_blocks)).add(bytes.from(at)).field()));
}
