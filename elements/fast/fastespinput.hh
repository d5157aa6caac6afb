#pragma once

#include "dpdk/frameelement.hh"

/*
=c

FastESPInput()

=s ip

lets ESP go past reassembly, in the common case

=d

The common case is an IPv4 packet that is no fragment, and whose protocol is ESP or UDP. If every packet of a batch
is the common case, they leave unchanged by output 0, which should lead to an EnclaveIKEBridge.

Any other batch leaves unchanged by output 1, which should lead to an IPDefragmenter. So does every batch that has
passed a stock element on its way here.

=a FastIPInput, EnclaveIKEBridge, IPDefragmenter
*/

namespace egw {

class FastESPInput : public FastElement {
public:
    const char* class_name() const override { return "FastESPInput"; }

    bool push_frames(FrameBatch& batch) override;
};

}  // namespace egw
