#pragma once

#include <memory>
#include <mutex>

#include "dpdk/frameelement.hh"
#include "host/descriptor.hh"
#include "ip/neighbours.hh"
#include "shared/support.hh"

/*
=c

ARPResolver(ADDRESSES, ETH [, I<keywords> ANSWER, LINK])

=s arp

finds neighbours by ARP, answers ARP requests, and follows changes of MAC address

=d

ARPResolver does the work of Click's ARPQuerier and ARPResponder for one link. Input 0 takes IPv4 packets, whose
destination annotation is the next hop. Input 1 takes all ARP frames, with their Ethernet header. The output carries
Ethernet frames.

ADDRESSES lists this machine's IPv4 addresses on the link, separated by spaces. ARP requests are sent from the first
address. ETH is this machine's MAC address on the link.

Each address is announced by gratuitous ARP when the router starts, or when a hot-swap adds the address. The
announcement is repeated after 2, 4 and 8 seconds.

Any ARP request or reply from a known neighbour updates that neighbour's MAC address at once. If a neighbour is in
use and has sent no ARP for 15 seconds, the element sends it a new request. Packets to the neighbour are still sent
meanwhile. The neighbour is removed from the ARP table if four requests, a second apart, get no reply. A neighbour
that is not in use is removed after 5 minutes. The table holds up to 65,536 neighbours.

Packets for an unknown neighbour wait for up to 4 seconds. Up to 2,048 packets or 4 MB can wait. Beyond that, the
oldest packets are dropped.

Threads may share the element. The ARP table, the waiting packets and the counters survive a hot-swap if the element
keeps its name.

Keyword arguments are:

=over 8

=item ANSWER

Boolean. If true, the element answers ARP requests for ADDRESSES. Set ANSWER to false if the kernel has the address
too. The default is true.

=item LINK

Any word that identifies the link, such as its VLAN ID. A hot-swap that changes LINK empties the ARP table, and
announces all addresses again.

=back

=h table read-only

The ARP table, with a line for each neighbour. The columns are the IPv4 address, a flag, the MAC address and the age
in seconds. The flag is 1 if the neighbour is resolved, and otherwise 0.

=h count read-only

The number of neighbours in the table.

=h length read-only

The number of packets that are waiting for an ARP reply.

=h queries read-only

The number of ARP requests sent, not counting gratuitous ARP.

=h responses read-only

The number of ARP replies received.

=h drops read-only

The number of packets that were dropped.

=h drop_reasons read-only

A JSON object that counts dropped packets by reason. C<arp_timeout> means that the neighbour did not reply.
C<arp_queue_full> means that too many packets were waiting. C<no_next_hop> means that the destination annotation was
0.0.0.0.

=h stats read-only

The values of C<drops> and C<queries>, in the format of ARPQuerier's C<stats> handler.

=h ipaddr read-only

The first address in ADDRESSES.

=h broadcast read-only

The next hop whose packets are broadcast on the link, which is 255.255.255.255.

=h announce write-only

Sends a gratuitous ARP request for each of ADDRESSES.

=h insert write-only

Adds a static entry to the table. The handler takes an IPv4 address and a MAC address. The element sends no requests
for that neighbour, and the entry never expires.

=h delete write-only

Takes an IPv4 address, and removes that neighbour from the table.

=h clear write-only

Removes all neighbours from the table.

=a ARPQuerier, ARPResponder
*/

namespace egw {

class ARPResolver : public PushElement {
public:
    const char* class_name() const override { return "ARPResolver"; }
    const char* port_count() const override { return "2/1"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    void take_state(Element* old, ErrorHandler* errh) override;
    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;
    void push_batch(int port, PacketBatch* batch) override;
    void add_handlers() override;

    // For routed frames. Returns false, and changes nothing, unless every next hop is known.
    bool add_headers(FrameBatch& batch);

private:
    void add_headers(PacketBatch* batch, BatchBuilder& frames);
    void send(BatchBuilder& frames, std::unique_lock<std::mutex> held);

    // For handlers. The lock lasts until the end of the caller's statement.
    Neighbours& locked(std::unique_lock<std::mutex>&& held = {});

    Neighbours::Interface interface_;
    std::unique_ptr<Neighbours> neighbours_ = std::make_unique<Neighbours>();
    std::mutex mutex_;
    host::Descriptor timer_;
    Task task_{this};
};

}  // namespace egw
