#pragma once

#include <span>

#include "host/client_link.hh"
#include "shared/drop_reasons.hh"
#include "shared/provisionable.hh"
#include "shared/support.hh"

/*
=c

EnclaveClient(PROGRAM [, GATEWAY, I<keywords> ARGUMENT, BACKEND, LISTENER])

=s ipsec

runs an attested client, or a program whose sockets are inside its enclave

=d

EnclaveClient loads the enclave image that PROGRAM names. The image C<tun> serves unmodified programs. Any other
name is looked for in the folder C<programs>, beside the package's images. PROGRAM may also be a path to such
images, without their file endings. C<enclavegw client> and C<enclavegw endpoint> generate a graph with this
element.

Input 0 and output 0 carry IPv4 packets. Those packets are the ESP and the attested channel between the enclave and
the gateway. They also include the ESP between the enclave and the stages of its chain. The stages' addresses are in
127.0.0.0/8.

With C<tun>, plaintext packets enter by input 1 and leave by output 1. Any other program neither takes nor gives
plaintext packets. The text that such a program prints goes to the router's standard output and standard error. One
ECall processes a batch of packets and also lets the program run.

The enclave, its lease and its program survive a hot-swap if the element keeps its name. A hot-swap can change no
argument except GATEWAY.

=over 8

=item GATEWAY

The IPv4 address at which a client connects to its gateway. Without GATEWAY, the enclave is an endpoint, and the
graph needs an EnclaveEndpoint before this element.

=item ARGUMENT

One command-line argument for the program. ARGUMENT may be repeated.

=item BACKEND

The same as the BACKEND argument of EnclaveESP.

=item LISTENER

The number of a listening TCP socket that the router has inherited. The element then loads no image. Its enclave is
the first process with the preloaded library that connects to this socket, and PROGRAM only names that program.
When the process ends, the enclave is lost.

=back

=h started read-only

C<true> once the enclave can take messages. With LISTENER, that is when the process has connected.

=h state read-only

A JSON object. C<state> is C<unadmitted>, C<connecting>, C<up>, C<blocked>, C<refused> or C<outdated>. The state is
C<outdated> if the gateway runs a build that the client's admission does not name, or has withdrawn its epoch.
C<error> gives the reason for the state, and C<unanswered> is true if that reason is the gateway's silence.
C<version> is the version of the client's configuration. C<newest> is the version that the gateway has announced.
C<sessions> counts the client's leases, and C<mtu> is the tunnel's MTU. While the client has a lease, the object
also has C<application>, C<address> and C<reaches>.

=h exit_status read-only

The program's exit status. The value is empty while the program runs, and C<lost> if the enclave is lost.

=h provision read/write

Writing passes one message from the admission service to the enclave, in hex. Reading gives the enclave's last
reply.

=h configure write-only

Takes the signed part of a configuration, in hex, followed by the names of its stages' elements, in order. The
enclave attests each stage and gives it keys. From then on, all traffic passes through those stages, and the client
tells the gateway so. The previous configuration stays in force if the enclave refuses the new one, or if a stage
fails attestation.

=h connect write-only

Starts connecting to the gateway. The client must have been admitted first.

=h leave write-only

Returns the lease to the gateway.

=h backend read-only

The name of the backend.

=h protection read-only

The enclave's own statement of whether it is real or simulated. The handler C<protection_code> gives the same as one
word, as it does for EnclaveESP.

=h drops read-only

The sum of the counts in C<drop_reasons>.

=h drop_reasons read-only

A JSON object that counts dropped packets by reason. C<refused> means that the enclave refused the packet, and the
enclave gives no cause. C<enclave_failed> means that the call into the enclave failed.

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
    Buffer process_channel_message(Bytes message) override;

private:
    using Outputs = std::array<BatchBuilder, 2>;

    template <typename Work>
    void with_enclave(Work work);
    Buffer fixed_arguments() const;
    void process(std::span<const Slot> slots, bool plain, Outputs& outputs);
    void advance_link(Outputs& outputs);
    void activate_chain(std::string_view text);
    DropCounts drop_counts() const;

    std::string program_;
    Address gateway_;
    int listener_ = -1;
    client::Setup setup_;
    host::EnclaveOptions options_;
    std::shared_ptr<Shared> shared_;
    Task task_{this};
};

}  // namespace egw
