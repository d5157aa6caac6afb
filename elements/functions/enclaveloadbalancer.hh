#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveLoadBalancer([I<keywords> RULES, REJECTS, ...])

=s functions

spreads flows over backends, inside an enclave

=d

Takes IPv4 and IPv6 packets, and gives each new flow of a service to a backend, in turn or by consistent hash. A
backend is an output, or an address to which the flow is translated, and from which its replies are translated back.
A flow keeps its backend for as long as the rules have that. With C<REJECTS true>, the last output is not one of
those, and carries what is rejected, unchanged.

Its other arguments and its handlers are those of EnclaveFirewall.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveLoadBalancer : public FunctionElement {
public:
    EnclaveLoadBalancer() : FunctionElement("balancer", Shape::router) {}
    const char* class_name() const override { return "EnclaveLoadBalancer"; }
};

}  // namespace egw
