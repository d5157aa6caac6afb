#pragma once

#include "esp/espelement.hh"
#include "esp/kernel_routes.hh"

/*
=c

EnclaveESPEncap(ENCLAVE [, I<keywords> ICMP_SOURCE, ICMP6_SOURCE, INTERFACE_ID, UNREACHABLE, KERNEL_INTERFACE])

=s ipsec

encrypts IP packets into ESP inside an enclave

=d

EnclaveESPEncap takes IPv4 or IPv6 packets. The packets must start at the IP header, and need no annotation. ENCLAVE
is the name of an EnclaveESP element. One ECall processes a batch of up to 256 packets.

Each packet is encrypted under the outbound SA whose traffic selectors match it most closely. A packet that matches
no SA is rejected, and is never sent on in the clear. Under a tenant's policy, only an SA of the packet's own tunnel
can match. An ICMP error is matched by the packet that it quotes.

Output 0 carries ESP packets, with their IP header and destination annotations set. The optional output 1 carries
rejected packets, unchanged. The optional output 2 carries ICMP errors. The element does not lower the inner
packet's TTL, so the graph must do that.

A packet that is too big for the SA, and may not be fragmented, is rejected. Output 2 then carries an ICMP too-big
error for the sender, with the largest size that fits. An IPv4 packet that is too big and has no DF bit is
fragmented, and each fragment is encrypted. If the SA's traffic selectors have ports, such a packet is encrypted
whole instead. For that case, put an IPFragmenter after this element, as gateway.click does. This element itself
fragments an outer IPv6 packet that is too long.

The counters survive a hot-swap if the element keeps its name.

Keyword arguments are:

=over 8

=item ICMP_SOURCE, ICMP6_SOURCE

The source addresses of ICMP errors, for IPv4 and for IPv6. The default is the destination address of the packet
that caused the error.

=item INTERFACE_ID

The interface ID of a route-based tunnel, as the generated graph has it. The element then uses only that tunnel's
SAs. Without this argument, the element uses no SA of a route-based tunnel.

=item UNREACHABLE

Boolean. If true, a packet that no tunnel of the tenant's policy covers causes an ICMP "administratively prohibited"
error on output 2. At most 1000 such errors are sent in a second. A packet whose tunnel is down causes no error. The
default is false.

=item KERNEL_INTERFACE

The name of the inside interface. Set this argument if the host's kernel also receives that interface's frames. A
packet that the kernel delivers or forwards then causes no UNREACHABLE error.

=back

=h count read-only

The number of packets that were encrypted.

=h drops read-only

The number of packets that were rejected.

=h drop_reasons read-only

A JSON object with the number of rejected packets for each reason that has occurred.

=h ecalls read-only

The number of ECalls that processed this element's batches. With exitless workers, the number is 0.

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
