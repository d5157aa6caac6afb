#pragma once

#include <span>

#include "host/client_link.hh"
#include "shared/drop_reasons.hh"
#include "shared/provisionable.hh"
#include "shared/support.hh"

/*
=c

EnclaveClient(PROGRAM [, GATEWAY, I<keywords> ARGUMENT, BACKEND])

=s ipsec

runs an attested client, or a program whose sockets are inside its enclave

=d

Loads the image PROGRAM: C<tun>, for unmodified programs; another name from the folder C<programs> beside the
package's images; or a path to such images, without their endings. C<enclavegw client> and C<enclavegw endpoint>
write its graph.

Input 0 takes, and output 0 carries, IPv4 packets: ESP and the attested channel to and from the gateway, and ESP to
and from the stages of its chain, whose addresses are in 127.0.0.0/8. With C<tun>, the plaintext goes in by input 1
and leaves by output 1. Any other program takes none and gives none, and its text goes to the router's standard
output and error. One ECall serves a batch and gives the program its turn.

The enclave, its lease and its program belong to the process: a hot-swapped graph that keeps the element's name
keeps them, and can change no argument but GATEWAY.

=over 8

=item GATEWAY

The address at which a client calls its gateway. Without it the enclave is an endpoint, and needs an EnclaveEndpoint
before it.

=item ARGUMENT

One of the program's. It may be repeated.

=item BACKEND

As EnclaveESP's.

=back

=h state read-only

A JSON object. C<state> is C<unadmitted>, C<connecting>, C<up>, C<blocked>, C<refused>, or C<outdated> if
the gateway is a build that its admission does not name. C<error> says why.
C<version> is that of its configuration, C<newest> the one that the gateway has announced, and C<sessions> counts
its leases. With a lease there are C<application>, C<address>, C<reaches> and C<mtu>.

=h exit_status read-only

Empty while the program runs; C<lost> if the enclave is.

=h provision read/write

Takes one of the admission service's messages, in hex. Reading gives the enclave's last reply.

=h configure write-only

Takes the signed part of a configuration, in hex, and then the names of its stages' elements, in order. It attests
each and gives them keys; from then on all traffic passes them, and the gateway is told. If the enclave refuses the
configuration, or a stage fails its attestation, the one before stays in force.

=h connect write-only

Starts calling the gateway, once it has been admitted.

=h leave write-only

Gives the lease back.

=h backend read-only

The backend's name.

=h protection read-only

What the enclave says of itself: whether it is real or simulated. C<protection_code> is the same as one word, as
EnclaveESP has it.

=h drops read-only

The sum of C<drop_reasons>.

=h drop_reasons read-only

A JSON object: C<refused>, for which the enclave gives no cause, and C<enclave_failed>.

=h destroy write-only

Destroys the enclave, as the CPU does when the machine sleeps.

=a KernelUDP, EnclaveEndpoint, EnclaveFirewall
*/

namespace egw {

class EnclaveClient : public PushElement, public Provisionable {
public:
    struct Shared;

    const char* class_name() const override { return "EnclaveClient"; }
    const char* port_count() const override { return "1-2/1-2"; }
    void* cast(const char* name) override;

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;
    void add_handlers() override;

    void push_batch(int port, PacketBatch* batch) override;

    Buffer provision(Bytes message) override;
    Buffer listen(Bytes message) override;

private:
    using Outputs = std::array<BatchBuilder, 2>;

    template <typename Work>
    void with_enclave(Work work);
    void process(std::span<const Slot> slots, bool plain, Outputs& outputs);
    void advance_link(Outputs& outputs);
    void activate_chain(std::string_view text);
    DropCounts drop_counts() const;

    std::string program_;
    Address gateway_;
    client::Setup setup_;
    host::EnclaveOptions options_;
    std::shared_ptr<Shared> shared_;
    Task task_{this};
};

}  // namespace egw
