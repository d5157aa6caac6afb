#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveLoadBalancer([I<keywords> RULES, REJECTS, ...])

=s functions

spreads flows over backends, inside an enclave

=d

EnclaveLoadBalancer takes IPv4 and IPv6 packets. It assigns each new flow of a service to a backend, by round robin
or by consistent hashing. A backend is either an output or an address. If the backend is an address, the flow is
translated to that address (NAT), and the replies are translated back. A flow keeps its backend for as long as that
backend is in the rules.

With C<REJECTS true>, the last output cannot be a backend. That output carries the rejected packets, unchanged.

The element's handlers and its other arguments are the same as EnclaveFirewall's.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveLoadBalancer : public FunctionElement {
public:
    EnclaveLoadBalancer() : FunctionElement("balancer", Shape::router) {}
    const char* class_name() const override { return "EnclaveLoadBalancer"; }
};

}  // namespace egw
