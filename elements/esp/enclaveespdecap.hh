#pragma once

#include "esp/espelement.hh"

/*
=c

EnclaveESPDecap(ENCLAVE [, I<keywords> INTERFACE_IDS])

=s ipsec

authenticates and decrypts ESP packets inside an enclave

=d

EnclaveESPDecap takes IPv4 or IPv6 packets that carry ESP, with or without UDP encapsulation (NAT-T). The packets
must start at the IP header, and need no annotation. ENCLAVE is the name of an EnclaveESP element. One ECall
processes a batch of up to 256 packets. The enclave authenticates each packet, checks for a replay, decrypts the
packet and checks the traffic selectors. Then the enclave applies the SA's ACTION.

Output 0 carries the results, with their IP header and destination annotations set. For C<terminate>, the result is
the inner packet. For C<forward> and C<relay>, the result is an ESP packet. If output 2 is connected, those ESP
packets leave by output 2 instead, so that the graph can route them separately from plaintext.

The optional output 1 carries rejected packets, unchanged. IP fragments are rejected, so put an IPDefragmenter
before this element.

An ICMP too-big error that quotes a packet of an outbound SA lowers that SA's path MTU. The error then leaves by no
output. To ignore such errors, do not send them to this element.

The counters survive a hot-swap if the element keeps its name.

=over 8

=item INTERFACE_IDS

The interface IDs of route-based tunnels, with spaces between them. The packets of the first tunnel leave by output
3, those of the second by output 4, and so on. The packets of a route-based tunnel that is not listed are discarded.

=back

=h count read-only

The number of packets that were accepted.

=h drops read-only

The number of packets that were rejected.

=h drop_reasons read-only

A JSON object with the number of rejected packets for each reason that has occurred.

=h ecalls read-only

The number of ECalls that processed this element's batches. With exitless workers, the number is 0.

=a EnclaveESP, EnclaveESPEncap, ManualSA, IPDefragmenter
*/

namespace egw {

class EnclaveESPDecap : public ESPElement {
public:
    EnclaveESPDecap() : ESPElement(Operation::decapsulate) {}

    const char* class_name() const override { return "EnclaveESPDecap"; }
    const char* port_count() const override { return "1/1-"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;

private:
    bool handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& errors) override;
};

}  // namespace egw
