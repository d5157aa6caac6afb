#include "sockets/guards.hh"

#include <lwip/priv/tcp_priv.h>

#include <algorithm>

// lwIP calls this with each segment, whose header is by then in the host's byte order, and drops it on an error.
int sockets_screen(const tcp_pcb* pcb, const tcp_hdr* header, uint8_t* options, uint32_t size) {
    if (pcb->state < SYN_RCVD || pcb->state == TIME_WAIT) return ERR_OK;

    // RFC 9293 3.2: only a SYN has an MSS. lwIP would take a lower one with longer segments queued.
    const bool syn = (TCPH_FLAGS(header) & TCP_SYN) != 0;
    if (options != nullptr && !syn) *options = LWIP_TCP_OPT_EOL;

    // It keeps a segment that comes early without always fitting it, or its FIN, to the window.
    const uint32_t ahead = header->seqno - pcb->rcv_nxt;
    if (ahead == 0 || ahead >= pcb->rcv_wnd) return ERR_OK;
    const bool overruns = ahead + size + (syn ? 1 : 0) > pcb->rcv_wnd;
    return overruns || (TCPH_FLAGS(header) & TCP_FIN) != 0 ? ERR_VAL : ERR_OK;
}

namespace egw::sockets {

// Half of the peer's widest window, or the MSS if that half is 0: which must then not shrink as the window opens.
size_t segment_size(tcp_pcb& pcb) {
    if (pcb.snd_wnd_max < 2) pcb.snd_wnd_max = 2 * TCP_MSS;
    return std::min<size_t>(pcb.mss, pcb.snd_wnd_max / 2);
}

// lwIP checks this of the last fragment alone, though others may lie past it.
bool ends_past_any_datagram(Bytes packet) {
    return (packet.u16(6) & IP_OFFMASK) * 8 + packet.u16(2) > 0xffff;
}

// The timer splits the next segment at the window's size, in 16 bits, and leaves a FIN on both halves. It runs on
// if the peer takes the last byte from a probe.
void guard_window_probes() {
    for (tcp_pcb* pcb = tcp_active_pcbs; pcb != nullptr; pcb = pcb->next) {
        const tcp_seg* next = pcb->unsent;
        if (next == nullptr || pcb->unacked != nullptr || pcb->snd_wnd > 0xffff) pcb->persist_backoff = 0;
        if (pcb->persist_backoff == 0 || next->len == 0 || (TCPH_FLAGS(next->tcphdr) & TCP_FIN) == 0) continue;
        if (tcp_enqueue_flags(pcb, TCP_FIN) == ERR_OK) {
            TCPH_UNSET_FLAG(next->tcphdr, TCP_FIN);
        } else {
            pcb->persist_cnt = 0;  // until there is memory
        }
    }
}

}  // namespace egw::sockets
