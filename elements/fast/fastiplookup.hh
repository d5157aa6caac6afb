#pragma once

#include "dpdk/frameelement.hh"
#include "ip/route_table.hh"

/*
=c

FastIPLookup(ROUTE, ...)

=s iproute

routes IPv4 packets by a fixed table, for any number of threads

=d

Each ROUTE is C<PREFIX [GATEWAY] OUTPUT>, such as C<10.1.0.0/24 0> or C<0.0.0.0/0 192.0.2.254 1>. A packet leaves by
the OUTPUT of the longest PREFIX that matches its destination annotation. If the route has a GATEWAY, that address
becomes the annotation. A packet with no route is dropped.

Use this element in place of Click's StaticIPLookup. Threads may share it, it hands on a port's frames without
making Click packets of them, and a large table costs little more than a small one.

=h table read-only

The routes, one to a line. A dash stands for no gateway.

=h drops read-only

The number of packets that had no route.

=a FastIPOutput, ARPResolver, StaticIPLookup
*/

namespace egw {

class FastIPLookup : public FrameElement {
public:
    const char* class_name() const override { return "FastIPLookup"; }
    const char* port_count() const override { return "1/-"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    void push_batch(int port, PacketBatch* batch) override;
    bool push_frames(FrameBatch& batch) override;
    void add_handlers() override;

private:
    void split(const FrameBatch& batch, std::span<const int> ports);
    void leave(int port, FrameBatch& batch);

    std::vector<RouteTable::Route> routes_;
    RouteTable table_;
    std::atomic<uint64_t> drops_{0};
};

}  // namespace egw
