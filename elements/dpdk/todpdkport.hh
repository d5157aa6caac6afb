#pragma once

#include "dpdk/frameelement.hh"

/*
=c

ToDPDKPort(PORT)

=s netdevices

sends frames on a DPDK port that stays open across hot-swaps

=d

ToDPDKPort sends each batch of Ethernet frames on PORT immediately. PORT is a DPDK port number or a device name. The
port's settings come from its FromDPDKPort.

A packet that came from a FromDPDKPort, and is not shared, is sent from the same buffer. Any other packet is copied.
The element queues no frames, so a hot-swap loses none. Frames that the device does not accept are dropped.

Any number of threads and of ToDPDKPort elements may send on one port. If the port has fewer queues than there are
threads, the threads take turns.

=h count read-only

The number of frames that the device has accepted since the port started.

=h drops read-only

The number of outgoing frames that the port has lost.

=h drop_reasons read-only

A JSON object that counts the lost outgoing frames by reason. The reasons are C<ring_full>, C<no_buffer>,
C<too_long> and C<device_error>.

=h standby read/write

C<true> or C<false>. While it is true, every port of the router discards what it is given to send. It is true at
first if the environment has ENCLAVEGW_STANDBY. C<enclavegw up> sets it on [a standby](standby.md).

=h copies read-only

The number of packets that this element had to copy.

=a FromDPDKPort
*/

namespace egw {

class ToDPDKPort : public FrameElement {
public:
    const char* class_name() const override { return "ToDPDKPort"; }
    const char* port_count() const override { return PORTS_1_0; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    void push_batch(int port, PacketBatch* batch) override;
    bool push_frames(FrameBatch& batch) override;
    void add_handlers() override;

private:
    uint16_t id_ = 0;
    std::shared_ptr<dpdk::Port> port_;
    std::atomic<uint64_t> copies_{0};
};

}  // namespace egw
