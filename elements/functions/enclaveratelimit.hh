#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveRateLimit([I<keywords> RULES, ...])

=s functions

limits traffic rates, inside an enclave

=d

EnclaveRateLimit takes IPv4 and IPv6 packets, and counts them against token buckets. There is one bucket for all
traffic, one for each source, and one for each set of repeated packets. Packets are repeats if they have the same
addresses, protocol and payload. The element is a policer, so it never delays a packet.

Output 0 carries the packets that pass. The optional output 1 carries all other packets, unchanged.

The element's handlers and its other arguments are the same as EnclaveFirewall's.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveRateLimit : public FunctionElement {
public:
    EnclaveRateLimit() : FunctionElement("ratelimit", Shape::filter) {}
    const char* class_name() const override { return "EnclaveRateLimit"; }
};

}  // namespace egw
