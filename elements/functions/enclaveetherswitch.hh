#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveEtherSwitch([I<keywords> RULES, REJECTS, ...])

=s functions

switches Ethernet frames, inside an enclave

=d

Takes Ethernet frames. Input n and output n are one port. It learns where each address is, in each VLAN, and floods
what it cannot place. It needs no rules; they can fix addresses, and rewrite them. With C<REJECTS true>, the last
output is not one of those, and carries what is rejected, unchanged.

It cannot be a stage. Its other arguments and its handlers are those of EnclaveFirewall.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveEtherSwitch : public FunctionElement {
public:
    EnclaveEtherSwitch() : FunctionElement("switch", Shape::bridge) {}
    const char* class_name() const override { return "EnclaveEtherSwitch"; }
};

}  // namespace egw
