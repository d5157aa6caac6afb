#pragma once

#include "dpdk/frameelement.hh"
#include "ip/arpresolver.hh"

/*
=c

FastIPOutput(RESOLVER, MTU)

=s ip

puts Ethernet headers on routed IPv4 packets, in the common case

=d

FastIPOutput takes packets from a FastIPLookup. The common case is a packet of at most MTU bytes whose next hop is
known to the ARPResolver named RESOLVER. If every packet of a batch is the common case, they leave by output 0 as
Ethernet frames.

Any other batch leaves unchanged by output 1, which should lead to fragmentation and to RESOLVER. So does every
batch that has passed a stock element on its way here.

=a FastIPLookup, ARPResolver, ToDPDKPort
*/

namespace egw {

class FastIPOutput : public FastElement {
public:
    const char* class_name() const override { return "FastIPOutput"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    bool push_frames(FrameBatch& batch) override;

private:
    ARPResolver* resolver_ = nullptr;
    uint32_t mtu_ = 0;
};

}  // namespace egw
