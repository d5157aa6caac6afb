#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveMACsec([I<keywords> RULES, REJECTS, ...])

=s functions

verifies, switches and protects frames, inside an enclave

=d

Is an EnclaveEtherSwitch each of whose ports is plain or speaks IEEE 802.1AE, with GCM-AES-128 or -256, extended
packet numbers and replay protection. A frame from one protected port to another is verified, switched and protected
again in one ECall. Its keys are in its rules; there is no MKA. With C<REJECTS true>, the last output is not one of
those, and carries what is rejected, unchanged.

It cannot be a stage. Its other arguments and its handlers are those of EnclaveFirewall.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveMACsec : public FunctionElement {
public:
    EnclaveMACsec() : FunctionElement("macsec", Shape::secure_bridge) {}
    const char* class_name() const override { return "EnclaveMACsec"; }
};

}  // namespace egw
