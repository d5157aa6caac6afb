#pragma once

#include "esp/espelement.hh"
#include "esp/kernel_routes.hh"

/*
=c

EnclaveESPEncap(ENCLAVE [, I<keywords> ICMP_SOURCE, ICMP6_SOURCE, UNREACHABLE, KERNEL_INTERFACE])

=s ipsec

encrypts IP packets into ESP inside an enclave

=d

Takes IPv4 or IPv6 packets that start at the IP header; they need no annotation. One call into the
EnclaveESP element ENCLAVE serves a batch of up to 256. Each packet is sent under the outbound SA whose
selectors match it most closely. One that matches none is a reject: nothing passes in the clear. Under a tenant's
policy, only an SA of the packet's own tunnel counts. An ICMP error is matched by the packet that it quotes.

Output 0 carries ESP packets, with their IP header and destination annotations set. The optional output 1
carries rejects, unchanged. The inner TTL is left to the graph.

A packet that is too big for the SA and may not be fragmented is a reject, and the optional output 2
carries an ICMP error for its sender, with the largest size that fits. An IPv4 packet without DF is
fragmented, and each fragment is encrypted. Where the SA's selectors have ports, it is encrypted whole: follow this
element with an IPFragmenter, as in gateway.click. An outer IPv6 packet that is too long leaves in fragments.

The counters go on across a hot-swap if the element keeps its name.

Keyword arguments are:

=over 8

=item ICMP_SOURCE, ICMP6_SOURCE

The source address of IPv4 and of IPv6 errors. Default is the destination of the packet that caused the error.

=item UNREACHABLE

Boolean. A packet that no tunnel of the tenant's policy covers earns an "administratively prohibited" error on
output 2, for up to 1000 packets a second. A packet whose tunnel is down earns none. Default is false.

=item KERNEL_INTERFACE

The inside interface, if the host's kernel receives its frames too. A packet that the kernel delivers or forwards
then earns no UNREACHABLE error.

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

    bool may_say_unreachable(const IpHeader& header);

    static constexpr unsigned unreachables_in_a_second = 1000;

    Address icmp_source_;
    Address icmp6_source_;
    bool unreachable_ = false;
    std::optional<KernelRoutes> kernel_;
    std::atomic<int64_t> second_{0};
    std::atomic<unsigned> unreachables_{0};  // in that second
};

}  // namespace egw
