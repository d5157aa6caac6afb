#pragma once

#include "dpdk/port.hh"
#include "shared/support.hh"

/*
=c

FromDPDKPort(PORT [, I<keywords> QUEUE, N_QUEUES, BURST, POLL, NDESC, MTU, PROMISC])

=s netdevices

reads frames from a DPDK port that stays open across hot-swaps

=d

Pushes batches of Ethernet frames from PORT, a DPDK port's number or its device's name, such as
C<0000:3b:00.0> or C<net_af_packet0>. The packets use the device's buffers, with no copy. Start the router
with C<--dpdk ... -->; huge pages are needed only where the device needs them. PORT may also be a whole device
string in quotes, with a comma, such as C<"net_af_packet7,iface=eth7">: a device that DPDK lacks is then added,
and stays for the life of the process.

The port belongs to the process: during a hot-swap, frames wait in its queues. It stops when a graph that
neither reads nor writes it goes live. A hot-swap cannot change N_QUEUES, NDESC, MTU or PROMISC, and all
readers of a port must agree on the last three.

With nothing to read for some microseconds, or a fraction of a millisecond after a stream, the thread sleeps until
the device's interrupt or socket wakes it. A device that has neither is looked at every millisecond.

Keyword arguments are:

=over 8

=item QUEUE

The one queue to read. Default is all of them. To spread a port over threads, give each queue a
FromDPDKPort of its own, and place those with StaticThreadSched. Each queue needs exactly one reader.

=item N_QUEUES

The port's number of receive queues, and of send queues, up to 64. Default is as many as the graph's QUEUE
arguments need, or 1.

=item BURST

The largest batch, up to 256, which is the default. A batch is the frames that are waiting, and never waits for
more: it is one frame when traffic is light, and grows with the load.

=item POLL

Boolean. Never sleep. Default is false.

=item NDESC

Descriptors in each ring. Default is 1024.

=item MTU

The MTU that the graph sends with, up to 16000. Default is 1500, or the device's most if that is less.

The port also receives longer frames. A NIC receives up to its most, if it starts with that and DPDK has the
memory. A NIC that keeps a kernel interface, as mlx5 does, receives up to that interface's MTU. A TAP device
receives up to an MTU of 9216. An af_packet device sends and receives what its C<framesz> holds.

=item PROMISC

Boolean. Receive frames for any address, if the device can. Default is true.

=back

=h count read-only

The number of frames read from this element's queues since the port started.

=h drops read-only

The number of frames that the whole port lost on the way in.

=h drop_reasons read-only

The same, as a JSON object by reason: C<ring_full>, C<no_buffer>, C<too_long> and C<device_error>.

=h mac read-only

The port's Ethernet address.

=h max_mtu read-only

The largest MTU that the device takes.

=h link read-only

C<true> if the port's link is up. C<false> if it has no carrier, or its kernel interface is down or deleted.

=h wakeup read-only

What ends a sleep: C<interrupt>, C<socket> or C<timer>; or C<poll>.

=a ToDPDKPort, StaticThreadSched
*/

namespace egw {

class FromDPDKPort : public PushElement {
public:
    const char* class_name() const override { return "FromDPDKPort"; }
    const char* port_count() const override { return PORTS_0_1; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;
    void add_handlers() override;

    // A port with the settings that its readers in this graph ask for. Throws if they disagree.
    static std::shared_ptr<dpdk::Port> open_port(const Router& graph, uint16_t id);

private:
    static std::optional<dpdk::PortSettings> settings_in(const Router& graph, uint16_t id);
    unsigned read_queues();  // these two return the number of frames
    unsigned read_queue(uint16_t queue);
    void listen();

    uint16_t id_ = 0;
    std::optional<uint16_t> only_queue_;
    std::optional<uint16_t> queue_count_;
    dpdk::PortSettings settings_;
    uint16_t burst_ = dpdk::max_burst;
    bool poll_ = false;

    std::shared_ptr<dpdk::Port> port_;
    std::vector<uint16_t> queues_;
    unsigned idle_polls_left_ = 0;
    bool listening_ = false;
    Task task_{this};
};

}  // namespace egw
