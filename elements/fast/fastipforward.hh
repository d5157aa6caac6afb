#pragma once

#include "dpdk/frameelement.hh"

/*
=c

FastIPForward(ADDRESS)

=s ip

lowers the TTL of packets that are to be forwarded, in the common case

=d

The common case is an IPv4 packet that is not addressed to ADDRESS, and whose TTL is over 1. If every packet of a
batch is the common case, their TTLs are lowered, and they leave by output 0.

Any other batch leaves unchanged by output 1, which should lead to a lookup of ADDRESS and to DecIPTTL. So does
every batch that has passed a stock element on its way here.

=a FastIPInput, FastIPLookup
*/

namespace egw {

class FastIPForward : public FastElement {
public:
    const char* class_name() const override { return "FastIPForward"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    bool push_frames(FrameBatch& batch) override;

private:
    uint32_t address_ = 0;
};

}  // namespace egw
