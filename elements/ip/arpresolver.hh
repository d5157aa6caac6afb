#pragma once

#include <memory>
#include <mutex>

#include "host/descriptor.hh"
#include "ip/neighbours.hh"
#include "shared/support.hh"

/*
=c

ARPResolver(ADDRESSES, ETH [, I<keywords> ANSWER, LINK])

=s arp

finds neighbours by ARP, answers for this station, and follows changes of MAC address

=d

Does the work of ARPQuerier and ARPResponder for one link. Input 0 takes IPv4 packets, whose destination
annotation is the next hop. Input 1 takes all ARP frames, with their Ethernet header. Ethernet frames leave on
the output. ADDRESSES are this station's IPv4 addresses, with spaces between them, and requests come from the
first. ETH is its MAC address.

Each address is announced by gratuitous ARP when the router starts or a hot-swap adds it, and again after 2, 4
and 8 seconds.

Any ARP request or reply from a known neighbour sets its MAC address at once. A neighbour that is in use and has
sent no ARP for 15 seconds is asked again, while its packets still go. It is forgotten if four requests, a second
apart, get no answer. A neighbour that is not in use is forgotten after 5 minutes. The table holds 65,536
neighbours.

Packets for an unknown neighbour wait for up to 4 seconds. Up to 2,048 packets or 4 MB wait, and the oldest make
room. Threads may share the element. Its table, packets and counters cross a hot-swap if it keeps its name.

Keyword arguments are:

=over 8

=item ANSWER

Boolean. Answer requests for ADDRESSES. Turn it off where the kernel has the address too. Default is true.

=item LINK

Any word that names the link, such as its VLAN ID. A hot-swap that changes it empties the table, and announces
all addresses.

=back

=h table read-only

A line for each neighbour: its address, 1 if it is resolved or else 0, its MAC address, and its age in seconds.

=h count read-only

The number of neighbours.

=h length read-only

The number of packets that are waiting.

=h queries read-only

The number of requests sent, without announcements.

=h responses read-only

The number of replies received.

=h drops read-only

The number of packets that were given up.

=h drop_reasons read-only

The same, as a JSON object by reason: C<arp_timeout>, C<arp_queue_full> and C<no_next_hop>.

=h stats read-only

C<drops> and C<queries>, in ARPQuerier's words.

=h ipaddr read-only

The first of ADDRESSES.

=h broadcast read-only

The next hop whose packets go to every station: 255.255.255.255.

=h insert write-only

Takes an IPv4 address and a MAC address. That neighbour is not asked for, and does not age.

=h delete write-only

Forgets the neighbour with this IPv4 address.

=h clear write-only

Forgets all neighbours.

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
