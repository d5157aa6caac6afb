#pragma once

#include "kernel/socketelement.hh"

/*
=c

IPsecSockets([ADDRESSES, I<keywords> PORTS, INTERFACE, MARK, THREADS, POLL])

=s comm

exchanges IKE and ESP with the network through kernel sockets that stay open across hot-swaps

=d

IPsecSockets opens UDP sockets for IKE and for ESP in UDP, and a raw socket for bare ESP. The datagrams that arrive
leave by output 0, in batches, as whole IPv4 or IPv6 packets. The kernel has already reassembled any fragments. The
packets on input 0 are sent, with the addresses, ports, DSCP, ECN and DF bit that their headers have. The kernel
chooses the route. The element needs CAP_NET_RAW, and CAP_NET_BIND_SERVICE for port 500.

A packet whose source is not an address of this machine is sent from the address that the kernel chooses. A packet
from a UDP port that is not among PORTS is sent from the first of them.

The UDP sockets use segmentation and receive offload (GSO and GRO), so one system call moves many packets. The
kernel has no such offloads for bare ESP.

When the kernel reports that ESP was too big for its path, an ICMP too-big error leaves by output 0. EnclaveESPDecap
then lowers that SA's path MTU. A packet that the kernel itself finds too big is sent in fragments.

The sockets stay open during a hot-swap, and datagrams wait in their buffers.

The optional input 1 is for the packets that EnclaveESPDecap rejects. During [an upgrade](upgrading.md) they go to
the old router, which may still have their SA. At any other time they are discarded.

=over 8

=item ADDRESSES

The local addresses to use, with spaces between them. The default is every IPv4 and IPv6 address that this machine
has, now or later.

=item PORTS

The UDP ports, with spaces between them. The default is C<4500 500>.

=item INTERFACE

The one interface to send and receive on. The default is any.

=item MARK

The firewall mark (fwmark) of the packets that are sent. The guard lets packets with the mark 0x1000 pass outside
the tunnels. The default is no mark. A mark needs CAP_NET_ADMIN.

=item THREADS

The number of the router's threads that take turns to read the sockets when there is a backlog. The default is 1.
Each flow stays in order, and ESP leaves in the order of its sequence numbers. See [Threads](graphs.md#threads).

=item POLL

Boolean. If true, the thread polls all the time and never sleeps. The default is false.

=back

=h count read-only

The number of packets sent.

=h received read-only

The number of packets received.

=h by_thread read-only

A JSON list with the number of packets that each of THREADS has read since the last hot-swap.

=h hand_over write-only

Takes the path of a UNIX socket, and sends the open sockets there for a new router. C<enclavegw upgrade> uses it.

=h take_over write-only

Makes a new router begin to read the sockets that it was handed.

=h drops read-only

The sum of the counts in C<drop_reasons>.

=h drop_reasons read-only

A JSON object that counts drops by reason. C<unsent> means that the kernel had no route or no buffer space, or that
a firewall refused the packet. C<no_socket> means that an input packet was neither UDP nor ESP, or that no socket
has its IP version. C<buffer_full> means that the kernel dropped an arrival because a socket's buffer was full.

=a TUNDevice, EnclaveIKEBridge, EnclaveESPDecap
*/

namespace egw {

class IPsecSockets : public SocketElement {
public:
    const char* class_name() const override { return "IPsecSockets"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    void add_handlers() override;

private:
    void open(const Address& address);
    bool read(size_t index, const kernel::Allocate& allocate) override {
        return sockets_[index]->receive(allocate);
    }
    kernel::EspSocket* choose_socket(kernel::Burst& packet, uint16_t source_port) override;
    bool is_for_both_routers(Bytes packet) const override;
    DropCounts drop_counts() const override;

    std::vector<Address> addresses_;
    std::vector<uint16_t> ports_;
    std::string interface_;
    uint32_t mark_ = 0;
};

}  // namespace egw
