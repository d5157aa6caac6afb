#pragma once

#include "esp/espelement.hh"

/*
=c

EnclaveESPDecap(ENCLAVE)

=s ipsec

authenticates and decrypts ESP packets inside an enclave

=d

Takes IPv4 or IPv6 packets that start at the IP header and carry ESP, bare or in UDP; they need no
annotation. One call into the EnclaveESP element ENCLAVE serves a batch of up to 256. It authenticates each
packet, checks for a replay, decrypts, checks the selectors and does what the SA's ACTION says.

Output 0 carries the results, with their IP header and destination annotations set: the inner packet for
C<terminate>, and an ESP packet for C<forward> and C<relay>. The optional output 1 carries rejects,
unchanged. Fragments are rejects, so put an IPDefragmenter first. If there is an output 2, the results of
C<forward> and C<relay> leave there instead, so that the graph can route them apart from plaintext.

An ICMP too-big error that quotes a packet of an outbound SA lowers that SA's path MTU, and is consumed.
Keep such errors away from this element to ignore them.

The counters go on across a hot-swap if the element keeps its name.

=h count read-only

The number of packets that were accepted.

=h drops read-only

The number of rejects.

=h drop_reasons read-only

A JSON object with the number of rejects for each reason that has occurred.

=h ecalls read-only

The number of ECalls that served this element's batches: none, with exitless workers.

=a EnclaveESP, EnclaveESPEncap, ManualSA, IPDefragmenter
*/

namespace egw {

class EnclaveESPDecap : public ESPElement {
public:
    EnclaveESPDecap() : ESPElement(Operation::decapsulate) {}

    const char* class_name() const override { return "EnclaveESPDecap"; }
    const char* port_count() const override { return "1/1-3"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;

private:
    bool handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& errors) override;
};

}  // namespace egw
