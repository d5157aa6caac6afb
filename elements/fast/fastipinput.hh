#pragma once

#include "dpdk/frameelement.hh"
#include "ip/neighbours.hh"

/*
=c

FastIPInput(ETH)

=s ip

takes the IPv4 packets out of a port's frames, in the common case

=d

FastIPInput takes Ethernet frames straight from a FromDPDKPort. The common case is an untagged frame for the MAC
address ETH that holds a sound IPv4 packet with no options. If every frame of a batch is the common case, the IP
packets leave by output 0. That does the work of HostEtherFilter, Classifier, Strip and CheckIPHeader.

Any other batch leaves unchanged by output 1, which should lead to those stock elements. So does every batch that
has passed a stock element on its way here. See [The fast elements](graphs.md#the-fast-elements).

=a FastIPForward, FastIPOutput, FromDPDKPort
*/

namespace egw {

class FastIPInput : public FastElement {
public:
    const char* class_name() const override { return "FastIPInput"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    bool push_frames(FrameBatch& batch) override;

private:
    MacAddress mac_{};
};

}  // namespace egw
