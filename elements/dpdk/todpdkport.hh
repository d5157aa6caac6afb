#pragma once

#include "dpdk/port.hh"
#include "shared/support.hh"

/*
=c

ToDPDKPort(PORT)

=s netdevices

sends frames on a DPDK port that stays open across hot-swaps

=d

Sends each batch of Ethernet frames at once on PORT, a DPDK port's number or its device's name. A packet
that came from a FromDPDKPort, and is not shared, leaves in the same buffer; any other is copied. Nothing
waits inside the element, so a hot-swap loses nothing. Frames that the device will not take are dropped.

Any number of threads and of ToDPDKPort elements may send on one port. Threads take turns where the port
has fewer queues than there are threads. The port's settings are those of its FromDPDKPort.

=h count read-only

The number of frames that the device has taken since the port started.

=h drops read-only

The number of frames that the port lost on the way out.

=h drop_reasons read-only

The same, as a JSON object by reason: C<ring_full>, C<no_buffer>, C<too_long> and C<device_error>.

=h copies read-only

The number of packets that this element had to copy.

=a FromDPDKPort
*/

namespace egw {

class ToDPDKPort : public PushElement {
public:
    const char* class_name() const override { return "ToDPDKPort"; }
    const char* port_count() const override { return PORTS_1_0; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    void push_batch(int port, PacketBatch* batch) override;
    void add_handlers() override;

private:
    uint16_t id_ = 0;
    std::shared_ptr<dpdk::Port> port_;
    std::atomic<uint64_t> copies_{0};
};

}  // namespace egw
