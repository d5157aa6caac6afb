#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveIDS([I<keywords> RULES, ...])

=s functions

matches Snort rules, inside an enclave

=d

EnclaveIDS is an intrusion detection system (IDS) for IPv4 and IPv6. The element takes the packets of both
directions, and matches Snort 2 and Snort 3 rules against the packets, their reassembled TCP streams and their HTTP
messages. A rule either raises an alert or drops the packet. After a drop, the rest of that TCP connection is
dropped too.

Output 0 carries the packets that pass. The optional output 1 carries all other packets, unchanged.

The element's handlers and its other arguments are the same as EnclaveFirewall's.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveIDS : public FunctionElement {
public:
    EnclaveIDS() : FunctionElement("ids", Shape::filter) {}
    const char* class_name() const override { return "EnclaveIDS"; }
};

}  // namespace egw
