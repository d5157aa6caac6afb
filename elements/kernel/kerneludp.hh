#pragma once

#include "kernel/socketelement.hh"

/*
=c

KernelUDP(ADDRESS, PORT)

=s comm

exchanges UDP datagrams with one peer through a kernel socket

=d

KernelUDP takes IPv4 packets that contain UDP. It sends each packet's UDP payload to ADDRESS and PORT, whatever
addresses and ports the packet's headers have. ADDRESS is an IPv4 address. Each datagram that comes back from
ADDRESS and PORT leaves the element as an IPv4 UDP packet from ADDRESS to 0.0.0.0.

The kernel chooses the source port, the source address and the route. So the element needs no privilege, and keeps
working when the machine moves to another network. The socket survives a hot-swap if the element keeps its name.
Like the sockets of IPsecSockets, it moves many datagrams in one system call.

=h count read-only

The number of datagrams sent.

=h received read-only

The number of datagrams received from the peer.

=h drops read-only

The sum of the counts in C<drop_reasons>.

=h drop_reasons read-only

A JSON object that counts drops by reason. C<not_udp> means that an input packet was not UDP in IPv4, or was a
fragment. C<unsent> means that the kernel had no route or no buffer space. C<stranger> means that a datagram came
from another address or port.

=a EnclaveClient, IPsecSockets
*/

namespace egw {

class KernelUDP : public SocketElement {
public:
    const char* class_name() const override { return "KernelUDP"; }
    const char* port_count() const override { return PORTS_1_1; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;

private:
    bool read(size_t /*index*/, const kernel::Allocate& allocate) override {
        return sockets_[0]->receive(allocate, &peer_);
    }
    kernel::EspSocket* choose_socket(kernel::Burst& packet, uint16_t source_port) override;
    DropCounts drop_counts() const override;

    kernel::Peer peer_;
};

}  // namespace egw
