#include "preload/lwip.hh"

#include <errno.h>
#include <lwip/priv/tcp_priv.h>
#include <lwip/udp.h>

#include "sockets/interface.hh"

namespace egw::preload {
namespace {

using Packet = std::unique_ptr<pbuf, uint8_t (*)(pbuf*)>;

}  // namespace

const int buffer_size = TCP_WND;
const int timer_interval = TCP_TMR_INTERVAL;

void set_keepalive(tcp_pcb& pcb, bool on, int idle, int interval, int count) {
    on ? ip_set_option(&pcb, SOF_KEEPALIVE) : ip_reset_option(&pcb, SOF_KEEPALIVE);
    pcb.keep_idle = 1000 * idle;
    pcb.keep_intvl = 1000 * interval;
    pcb.keep_cnt = count;
}

TcpState state_of(const sockets::Tcp& tcp) {
    if (tcp.pcb == nullptr || tcp.listening) return {536, 0};  // RFC 9293 3.7.1
    return {tcp.pcb->mss, tcp.pcb->cwnd / tcp.pcb->mss};
}

void abandon_connections() {
    while (tcp_active_pcbs != nullptr) tcp_abort(tcp_active_pcbs);
}

Udp::~Udp() {
    if (pcb_ != nullptr) udp_remove(pcb_);
}

int Udp::bind(uint16_t port, const Address& address) {
    if (pcb_ != nullptr) return EINVAL;
    std::unique_ptr<udp_pcb, void (*)(udp_pcb*)> made(udp_new(), udp_remove);
    if (made == nullptr) return ENOBUFS;
    ip_set_option(made, SOF_REUSEADDR);  // a port may have connected sockets, and one that is not
    for (const udp_pcb* other = udp_pcbs; other != nullptr; other = other->next) {
        if (other->local_port == port && (other->flags & UDP_FLAGS_CONNECTED) == 0) return EADDRINUSE;
    }
    if (const ip_addr_t own{sockets::to_lwip(address)}; udp_bind(made.get(), &own, port) != ERR_OK)
        return EADDRINUSE;
    pcb_ = made.release();
    const auto take = [](void* self, udp_pcb*, pbuf* packet, const ip_addr_t* source, uint16_t source_port) {
        static_cast<Udp*>(self)->on_receive(packet, sockets::from_lwip(source->addr), source_port);
    };
    udp_recv(pcb_, take, this);
    return 0;
}

int Udp::connect(const Address& address, uint16_t port) {
    if (const int error = pcb_ == nullptr ? bind(0) : 0) return error;
    const ip_addr_t remote{sockets::to_lwip(address)};
    port == 0 ? udp_disconnect(pcb_) : static_cast<void>(udp_connect(pcb_, &remote, port));
    return 0;
}

int Udp::send(Bytes payload, const Address& address, uint16_t port) {
    if (const int error = pcb_ == nullptr ? bind(0) : 0) return error;
    const Packet packet(pbuf_alloc(PBUF_TRANSPORT, payload.size(), PBUF_RAM), pbuf_free);
    if (packet == nullptr) return ENOBUFS;
    if (!payload.empty()) pbuf_take(packet.get(), payload.data(), payload.size());
    const ip_addr_t remote{sockets::to_lwip(address)};
    const uint64_t unsent = sockets::unsent_packets();
    if (udp_sendto(pcb_, packet.get(), &remote, port) != ERR_OK) return ENOBUFS;
    return sockets::unsent_packets() == unsent ? 0 : ENETUNREACH;
}

uint16_t Udp::own_port() const {
    return pcb_ == nullptr ? 0 : pcb_->local_port;
}

void Udp::pop() {
    memory_ -= sizeof(Datagram) + received_.front().payload.size();
    received_.pop_front();
}

void Udp::on_receive(pbuf* packet, const Address& source, uint16_t port) try {
    const Packet owned(packet, pbuf_free);
    if (memory_ >= TCP_WND) return;
    Buffer payload(packet->tot_len);
    if (!payload.empty()) pbuf_copy_partial(packet, payload.data(), packet->tot_len, 0);
    memory_ += sizeof(Datagram) + received_.emplace_back(Datagram{source, port, std::move(payload)}).payload.size();
    observer_.on_change();
} catch (const std::bad_alloc&) {  // the datagram is lost
}

}  // namespace egw::preload
