#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveEtherSwitch([I<keywords> RULES, REJECTS, ...])

=s functions

switches Ethernet frames, inside an enclave

=d

EnclaveEtherSwitch is a learning switch for Ethernet frames. Input n and output n together are one switch port. The
switch learns the port of each MAC address, separately in each VLAN. A frame for an unknown MAC address is flooded.
The switch needs no rules. Rules can give a MAC address a fixed port, and can rewrite MAC addresses.

With C<REJECTS true>, the last output is not a switch port. That output carries the rejected frames, unchanged.

This element cannot be a stage of a chain. The element's handlers and its other arguments are the same as
EnclaveFirewall's.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveEtherSwitch : public FunctionElement {
public:
    EnclaveEtherSwitch() : FunctionElement("switch", Shape::bridge) {}
    const char* class_name() const override { return "EnclaveEtherSwitch"; }
};

}  // namespace egw
