#pragma once

#include <memory>

#include "shared/drop_reasons.hh"
#include "shared/support.hh"
#include "wire/address.hh"

/*
=c

KernelUDP(ADDRESS, PORT)

=s comm

exchanges UDP datagrams with one peer, by a socket of the kernel's

=d

Takes IPv4 packets that hold UDP, and sends each one's payload to the IPv4 ADDRESS and PORT, whatever its headers
say. What comes back from there leaves as such packets, from ADDRESS to 0.0.0.0.

The kernel chooses the port, the source address and the route, so it needs no privilege and follows a machine from
one network to another. The socket belongs to the process: a hot-swapped graph that keeps the element's name keeps
it.

=h count read-only

Datagrams that were sent.

=h received read-only

Datagrams that came.

=h drops read-only

The sum of C<drop_reasons>.

=h drop_reasons read-only

A JSON object: C<not_udp>, C<unsent> (the kernel has no route or no room) and C<stranger> (from elsewhere, or over
9216 bytes).

=a EnclaveClient
*/

namespace egw {

class KernelUDP : public PushElement {
public:
    struct Socket;

    const char* class_name() const override { return "KernelUDP"; }
    const char* port_count() const override { return PORTS_1_1; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;
    void add_handlers() override;

    void push_batch(int port, PacketBatch* batch) override;

private:
    DropCounts drop_counts() const;

    Address address_;
    uint16_t port_ = 0;
    std::shared_ptr<Socket> socket_;
    Task task_{this};
};

}  // namespace egw
