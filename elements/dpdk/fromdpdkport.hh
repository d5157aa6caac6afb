#pragma once

#include "dpdk/frameelement.hh"
#include "shared/reader_tasks.hh"
#include "shared/thread_order.hh"

/*
=c

FromDPDKPort(PORT [, I<keywords> THREADS, QUEUE, N_QUEUES, BURST, POLL, NDESC, MTU, PROMISC])

=s netdevices

reads frames from a DPDK port that stays open across hot-swaps

=d

FromDPDKPort reads Ethernet frames from PORT, and pushes them in batches. The packets use the device's buffers, with
no copy. Start the router with C<--dpdk ... -->. Huge pages are needed only if the device needs them.

PORT is a DPDK port number or a device name, such as C<0000:3b:00.0> or C<net_af_packet0>. PORT may also be a whole
device string that is in quotes and contains a comma, such as C<"net_af_packet7,iface=eth7">. If DPDK does not have
that device yet, the device is added. An added device stays until the router exits.

The port keeps running during a hot-swap, and frames wait in its queues. The port stops when a graph that neither
reads nor writes it goes live. A hot-swap cannot change THREADS, N_QUEUES, NDESC, MTU or PROMISC.
All FromDPDKPort elements on one port must have the same NDESC, MTU and PROMISC.

On an af_packet device, the kernel may hand over merged segments and unfinished checksums. The port turns them into
the frames that a wire would have carried.

The thread sleeps when it has had no frame to read for some microseconds. After a stream of frames, the thread polls
for a fraction of a millisecond before it sleeps. The device's interrupt or socket wakes the thread. A device that
has neither is polled every millisecond, or every two once it has been idle for a fifth of a second.

Keyword arguments are:

=over 8

=item THREADS

The number of the router's threads that read the port. The default is 1. Each thread has a queue of its own if the
device has enough queues. Frames are spread over those by their IP addresses. A thread whose queue is empty helps
with a busy one. Each flow stays in order, and ESP leaves in the order of its sequence numbers. See
[Threads](graphs.md#threads).

=item QUEUE

The one receive queue to read. The default is to read all queues. Each queue needs exactly one FromDPDKPort.

=item N_QUEUES

The port's number of receive queues, up to 64. The port has the same number of send queues. The default is as many
as the graph's QUEUE arguments need. Without those, it is THREADS, or as many as the device has if that is fewer. An
af_packet port has all of its device's.

=item BURST

The largest number of frames in a batch, up to 256. The default is 256. A batch consists of the frames that are
already waiting, and the element never waits for more. So a batch is one frame when traffic is light, and grows with
the load.

=item POLL

Boolean. If true, the thread polls all the time and never sleeps. The default is false.

=item NDESC

The number of descriptors in each ring. The default is 1024.

=item MTU

The MTU with which the graph sends, up to 16000. The default is 1500, or the device's largest MTU if that is
smaller. The port also receives frames that are longer than MTU. A NIC receives up to its own largest MTU, if the
NIC starts with that MTU and DPDK has enough memory. A NIC that keeps a kernel interface, as mlx5 does, receives up
to that interface's MTU. A TAP device receives up to an MTU of 9216. An af_packet device sends and receives the
frames that fit in its C<framesz>.

=item PROMISC

Boolean. If true, the port is in promiscuous mode, and receives frames for any MAC address if the device supports
that. The default is true.

=back

=h count read-only

The number of frames read from this element's queues since the port started.

=h by_thread read-only

A JSON list with the number of frames that each of THREADS has read since the last hot-swap.

=h drops read-only

The number of incoming frames that the whole port has lost.

=h drop_reasons read-only

A JSON object that counts the lost incoming frames by reason. The reasons are C<ring_full>, C<no_buffer>,
C<too_long>, C<bad_offload> and C<device_error>. C<bad_offload> means that the kernel gave an af_packet port a
merged packet that is not plain TCP or UDP.

=h mac read-only

The port's MAC address.

=h max_mtu read-only

The largest MTU that the device supports.

=h link read-only

C<true> if the port's link is up. The value is C<false> if the port has no carrier, or if its kernel interface is
down or deleted.

=h wakeup read-only

What wakes the sleeping thread: C<interrupt>, C<socket> or C<timer>. With POLL, the value is C<poll>.

=a ToDPDKPort, StaticThreadSched
*/

namespace egw {

class FromDPDKPort : public FrameElement {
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
    unsigned read_queues();  // these return the number of frames
    unsigned read_queue(uint16_t queue);
    unsigned read_shared_queues(unsigned reader);
    unsigned read_shared_queue(uint16_t queue);
    unsigned receive(uint16_t queue, FrameBatch& batch, unsigned most);
    void push_frames_on(FrameBatch& batch);
    void set_armed(bool armed);
    void listen();

    uint16_t id_ = 0;
    std::optional<uint16_t> only_queue_;
    std::optional<uint16_t> queue_count_;
    dpdk::PortSettings settings_;
    uint16_t burst_ = dpdk::max_burst;
    bool poll_ = false;

    std::shared_ptr<dpdk::Port> port_;
    std::vector<uint16_t> queues_;
    std::deque<ReadOrder> orders_;  // by queue
    struct alignas(64) {
        std::chrono::nanoseconds patience{};
        std::optional<std::chrono::steady_clock::time_point> polled_at;  // in vain, since the last frame
    } idle_[limits::workers];                                            // by reader
    bool listening_ = false;
    ReaderTasks tasks_;
};

}  // namespace egw
