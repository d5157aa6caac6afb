#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveMACsec([I<keywords> RULES, REJECTS, ...])

=s functions

verifies, switches and protects MACsec frames, inside an enclave

=d

EnclaveMACsec is an EnclaveEtherSwitch whose ports can use MACsec (IEEE 802.1AE). Each port is either plain or
protected. A protected port supports GCM-AES-128 and GCM-AES-256, extended packet numbers (XPN) and replay
protection. A frame from one protected port to another is verified, switched and protected again in one ECall. The
keys are in the rules. MACsec Key Agreement (MKA) is not supported.

With C<REJECTS true>, the last output is not a switch port. That output carries the rejected frames, unchanged.

This element cannot be a stage of a chain. The element's handlers and its other arguments are the same as
EnclaveFirewall's.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveMACsec : public FunctionElement {
public:
    EnclaveMACsec() : FunctionElement("macsec", Shape::secure_bridge) {}
    const char* class_name() const override { return "EnclaveMACsec"; }
};

}  // namespace egw
