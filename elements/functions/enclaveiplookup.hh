#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveIPLookup([I<keywords> RULES, REJECTS, ...])

=s functions

routes by the longest prefix, inside an enclave

=d

Takes IPv4 and IPv6 packets, checks their headers, lowers their TTL, and sends each to the output of its longest
matching prefix, with the next hop as its destination annotation. With C<REJECTS true>, the last output is not one
of those, and carries what is rejected, unchanged.

It cannot be a stage. Its other arguments and its handlers are those of EnclaveFirewall.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveIPLookup : public FunctionElement {
public:
    EnclaveIPLookup() : FunctionElement("lookup", Shape::router) {}
    const char* class_name() const override { return "EnclaveIPLookup"; }
};

}  // namespace egw
