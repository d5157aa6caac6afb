#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveAnalyzer([I<keywords> RULES, ...])

=s functions

detects attacks that span several flows, inside an enclave

=d

EnclaveAnalyzer takes the IPv4 and IPv6 packets of both directions, and parses HTTP, DNS, FTP and SSH. The events of
those protocols go to detectors. The detectors look for cookie hijacking, for DNS tunnelling, and for a Trojan's
sequence of steps across protocols. Each detector either raises an alert or drops packets.

Output 0 carries the packets that pass. The optional output 1 carries all other packets, unchanged.

The element's handlers and its other arguments are the same as EnclaveFirewall's.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveAnalyzer : public FunctionElement {
public:
    EnclaveAnalyzer() : FunctionElement("analyzer", Shape::filter) {}
    const char* class_name() const override { return "EnclaveAnalyzer"; }
};

}  // namespace egw
