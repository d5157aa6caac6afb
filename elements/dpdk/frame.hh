// Turning a DPDK frame into a Click packet and back, without copying its data.
#pragma once

#include "shared/support.hh"

// Click's headers come first.
#include <rte_mbuf.h>

namespace egw::dpdk {

inline void free_frame(unsigned char* /*buffer*/, size_t /*size*/, void* frame) {
    rte_pktmbuf_free(static_cast<rte_mbuf*>(frame));
}

// The packet owns the frame.
inline WritablePacket* to_packet(rte_mbuf* frame) {
    WritablePacket* packet = Packet::make(rte_pktmbuf_mtod(frame, unsigned char*), frame->data_len, free_frame,
                                          frame, rte_pktmbuf_headroom(frame), rte_pktmbuf_tailroom(frame));
    packet->set_mac_header(packet->data());
    return packet;
}

// The packet's own frame, which it then no longer owns; or nullptr if it has none or shares it.
inline rte_mbuf* take_frame(Packet* packet) {
    if (packet->shared() || packet->buffer_destructor() != free_frame) return nullptr;
    auto* frame = static_cast<rte_mbuf*>(packet->destructor_argument());
    frame->data_off = packet->data() - static_cast<const unsigned char*>(frame->buf_addr);
    frame->pkt_len = frame->data_len = packet->length();
    packet->set_buffer_destructor(Packet::empty_destructor);
    return frame;
}

}  // namespace egw::dpdk
