#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveIPLookup([I<keywords> RULES, REJECTS, ...])

=s functions

routes by longest prefix match, inside an enclave

=d

EnclaveIPLookup takes IPv4 and IPv6 packets, checks their headers and lowers their TTL. Each packet leaves by the
output of the route with the longest matching prefix. The packet's destination annotation is set to the next hop.

With C<REJECTS true>, routes cannot use the last output. That output carries the rejected packets, unchanged.

This element cannot be a stage of a chain. The element's handlers and its other arguments are the same as
EnclaveFirewall's.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveIPLookup : public FunctionElement {
public:
    EnclaveIPLookup() : FunctionElement("lookup", Shape::router) {}
    const char* class_name() const override { return "EnclaveIPLookup"; }
};

}  // namespace egw
