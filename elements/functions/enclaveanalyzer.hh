#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveAnalyzer([I<keywords> RULES, ...])

=s functions

finds attacks that span flows, inside an enclave

=d

Takes IPv4 and IPv6 packets, in both directions, and reads HTTP, DNS, FTP and SSH. Their events feed detectors for
cookie hijacking, DNS tunnelling and a Trojan's sequence across protocols, each of which alerts or drops. Output 0
carries the packets that pass, and the optional output 1 the rest, unchanged.

Its other arguments and its handlers are those of EnclaveFirewall.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveAnalyzer : public FunctionElement {
public:
    EnclaveAnalyzer() : FunctionElement("analyzer", Shape::filter) {}
    const char* class_name() const override { return "EnclaveAnalyzer"; }
};

}  // namespace egw
