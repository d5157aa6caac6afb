#pragma once

#include "espelement.hh"

/*
=c

EnclaveESPEncap(ENCLAVE [, I<keywords> ICMP_SOURCE, ICMP6_SOURCE])

=s ipsec

encrypts IP packets into ESP inside an enclave

=d

Takes IPv4 or IPv6 packets that start at the IP header; they need no annotation. One call into the
EnclaveESP element ENCLAVE serves a batch of up to 256. Each packet is sent under the outbound SA whose
selectors match it most closely. One that matches none is a reject: nothing passes in the clear.

Output 0 carries ESP packets, with their IP header and destination annotations set. The optional output 1
carries rejects, unchanged. The inner TTL is left to the graph.

A packet that is too big for the SA and may not be fragmented is a reject, and the optional output 2
carries an ICMP error for its sender, with the largest size that fits. One that may be fragmented is
encrypted whole: follow this element with an IPFragmenter, as in gateway.click. An outer IPv6 packet leaves in
fragments.

The counters go on across a hot-swap if the element keeps its name.

Keyword arguments are:

=over 8

=item ICMP_SOURCE, ICMP6_SOURCE

The source address of IPv4 and of IPv6 errors. Default is the destination of the packet that was too big.

=back

=h count read-only

The number of packets that were encrypted.

=h drops read-only

The number of rejects.

=h drop_reasons read-only

A JSON object with the number of rejects for each reason that has occurred.

=h ecalls read-only

The number of ECalls that served this element's batches: none, with exitless workers.

=a EnclaveESP, EnclaveESPDecap, ManualSA, DecIPTTL, IPFragmenter
*/

namespace egw {

class EnclaveESPEncap : public ESPElement {
public:
    EnclaveESPEncap() : ESPElement(Operation::encapsulate) {}

    const char* class_name() const override { return "EnclaveESPEncap"; }
    const char* port_count() const override { return "1/1-3"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;

private:
    bool handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& errors) override;

    Address icmp_source_;
    Address icmp6_source_;
};

}  // namespace egw
