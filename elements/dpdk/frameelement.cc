#include "dpdk/frameelement.hh"

#include "dpdk/frame.hh"
#include "shared/ip_packet.hh"

namespace egw {

void FrameBatch::update_mbufs() const {
    for (size_t i = 0, end = count; i < end; ++i) {
        rte_mbuf* frame = mbufs[i];
        frame->data_off = slots[i].data - static_cast<uint8_t*>(frame->buf_addr);
        frame->pkt_len = frame->data_len = slots[i].size;
    }
}

BatchBuilder FrameBatch::to_packets() const {
    update_mbufs();
    BatchBuilder packets;
    for (size_t i = 0; i < count; ++i) {
        WritablePacket* packet = dpdk::to_packet(mbufs[i]);
        if (start != Start::ethernet) annotate_ip(packet);
        if (start == Start::routed) set_next_hop(packet, next_hops[i]);
        packets.append(packet);
    }
    return packets;
}

void FrameBatch::free() const {
    rte_pktmbuf_free_bulk(const_cast<rte_mbuf**>(mbufs), count);
}

int FrameElement::initialize(ErrorHandler* /*errh*/) {
    for (int port = 0; port < noutputs(); ++port) {
        frame_outputs_.push_back(output(port).port() == 0
                                     ? static_cast<FrameElement*>(output(port).element()->cast(cast_name))
                                     : nullptr);
    }
    return 0;
}

void FrameElement::output_frames(int port, FrameBatch& batch) {
    constexpr unsigned longest_path = 32;  // a loop goes on as packets, so that the driver sees it
    FrameElement* next = port < noutputs() && ++batch.hops < longest_path ? frame_outputs_[port] : nullptr;
    if (next == nullptr || !next->push_frames(batch)) batch.to_packets().push_to(*this, port);
}

}  // namespace egw
