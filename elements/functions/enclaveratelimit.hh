#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveRateLimit([I<keywords> RULES, ...])

=s functions

polices rates, inside an enclave

=d

Takes IPv4 and IPv6 packets, and charges them to token buckets: one for all, one for each source, and one for each
packet that is repeated. It delays none. Output 0 carries the packets that pass, and the optional output 1 the rest,
unchanged.

Its other arguments and its handlers are those of EnclaveFirewall.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveRateLimit : public FunctionElement {
public:
    EnclaveRateLimit() : FunctionElement("ratelimit", Shape::filter) {}
    const char* class_name() const override { return "EnclaveRateLimit"; }
};

}  // namespace egw
