// Joins lwIP to the tunnel, and runs the program. No plaintext comes from the host, and none goes to it.
#include "sockets/stack.hh"

#include <lwip/init.h>
#include <lwip/ip4.h>
#include <lwip/priv/tcp_priv.h>
#include <lwip/timeouts.h>

#include "client/plaintext_end.hh"
#include "common/crypto.hh"
#include "sockets/sockets.hh"

namespace egw::sockets {
namespace {

constexpr uint64_t linger = 2000;  // milliseconds, after the program's end, for what it sent to be acknowledged

client::Runtime* runtime;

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
    runtime->data_path.send(bytes);  // or it is lost, as on any network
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

bool all_acknowledged() {
    for (const tcp_pcb* pcb = tcp_active_pcbs; pcb != nullptr; pcb = pcb->next) {
        if (pcb->unsent != nullptr || pcb->unacked != nullptr) return false;
    }
    return true;
}

unsigned fair_share() {
    unsigned connections = 1;
    for (const tcp_pcb* pcb = tcp_active_pcbs; pcb != nullptr; pcb = pcb->next) ++connections;
    return std::clamp(4096 / connections, 4U, 180U);
}

void tell_host(client::OutputType output_type, std::string_view text) {
    for (; !text.empty(); text.remove_prefix(std::min(text.size(), limits::packet_size)))
        runtime->output_queue.add(output_type, text_bytes(text.substr(0, limits::packet_size)));
}

class Stack final : public client::PlaintextEnd {
public:
    void configure_interface(const client::InterfaceConfig& interface_config) override {
        if (interface_config.address.version != 4) return;
        if (!std::exchange(attached_, true)) {
            lwip_init();
            netif_add_noaddr(
                &interface_, nullptr, [](netif*) -> err_t { return ERR_OK; }, ip4_input);
            interface_.output = output;
            netif_set_default(&interface_);
            netif_set_link_up(&interface_);
            netif_set_up(&interface_);
        }
        const ip4_addr_t address{lwip_htonl(interface_config.address.high >> 32)};
        netif_set_addr(&interface_, &address, IP4_ADDR_BROADCAST, nullptr);  // another address ends all connections
        interface_.mtu = interface_config.mtu;
    }

    void deliver(Bytes packet) override {
        if (!attached_ || packet.size() < IP_HLEN || ends_past_any_datagram(packet)) return;
        pbuf* copy = pbuf_alloc(PBUF_RAW, packet.size(), PBUF_RAM);
        if (copy == nullptr) return;
        make_way_for(packet);
        pbuf_take(copy, packet.data(), packet.size());
        ip4_input(copy, &interface_);
    }

    void run(client::Result& result) override {
        if (!attached_) return;
        guard_window_probes();
        sys_check_timeouts();
        poll_found = false;
        send_share = fair_share();
        if (!exit_status_) step();
        result.wake_in = poll_found ? 0 : TCP_TMR_INTERVAL;
        if (exit_status_ && (all_acknowledged() || runtime->now - ended_ > linger))
            result = {0, client::no_wake, *exit_status_, result.refused};
    }

private:
    void step() {
        try {
            if (!program_) program_ = start(runtime->arguments);
            exit_status_ = program_->step();
        } catch (const std::exception& error) {
            exit_status_ = 1;
            complain(std::string(error.what()) + "\n");
        } catch (...) {
            exit_status_ = 1;
        }
        if (exit_status_) program_ = nullptr;
        ended_ = runtime->now;
    }

    netif interface_{};
    bool attached_ = false;
    std::unique_ptr<Program> program_;
    std::optional<uint8_t> exit_status_;
    uint64_t ended_ = 0;
};

}  // namespace

void print(std::string_view text) {
    tell_host(client::OutputType::standard_output, text);
}

void complain(std::string_view text) {
    tell_host(client::OutputType::standard_error, text);
}

Address own_address() {
    return {uint64_t{lwip_ntohl(netif_ip4_addr(netif_default)->addr)} << 32, 0, 4};
}

bool arguments_from_policy() {
    return runtime->arguments_from_policy;
}

PublicKey tenant_key() {
    return runtime->tenant;
}

uint64_t milliseconds() {
    return runtime->now;
}

std::optional<Address> parse_address(std::string_view text) {
    ip4_addr_t address;
    if (std::count(text.begin(), text.end(), '.') != 3 || text.find_first_not_of("0123456789.") != text.npos ||
        ip4addr_aton(std::string(text).c_str(), &address) == 0) {
        return std::nullopt;
    }
    return Address{uint64_t{lwip_ntohl(address.addr)} << 32, 0, 4};
}

}  // namespace egw::sockets

std::unique_ptr<egw::client::PlaintextEnd> egw::client::make_plaintext_end(Runtime& runtime) {
    sockets::runtime = &runtime;
    return std::make_unique<sockets::Stack>();
}

extern "C" uint32_t sys_now() {
    return egw::sockets::runtime->now;
}

uint32_t sockets_random() {
    std::array<uint8_t, 4> bytes;
    if (!egw::platform::fill_random(bytes)) abort();
    return egw::Bytes(bytes).u32(0);
}
