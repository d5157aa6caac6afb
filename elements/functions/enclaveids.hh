#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveIDS([I<keywords> RULES, ...])

=s functions

matches Snort's rules, inside an enclave

=d

Takes IPv4 and IPv6 packets, in both directions, and matches Snort 2 and 3 rules against them, their reassembled TCP
streams and their HTTP messages. A rule alerts or drops; after a drop, the rest of that TCP connection is dropped
too. Output 0 carries the packets that pass, and the optional output 1 the rest, unchanged.

Its other arguments and its handlers are those of EnclaveFirewall.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveIDS : public FunctionElement {
public:
    EnclaveIDS() : FunctionElement("ids", Shape::filter) {}
    const char* class_name() const override { return "EnclaveIDS"; }
};

}  // namespace egw
