#pragma once

#include <atomic>

#include "host/bridge_link.hh"
#include "shared/drop_reasons.hh"
#include "shared/provisionable.hh"
#include "shared/support.hh"

/*
=c

EnclaveEndpoint(ENCLAVE, GATEWAY)

=s ipsec

takes a tenant's VM's SAs from its gateway

=d

Takes whole IPv4 or IPv6 packets that are addressed to this machine. Those that come to UDP port 4510 from the
address GATEWAY are the attested channel from the gateway's EnclaveIKE. They go to the EnclaveESP or EnclaveClient
named ENCLAVE, and output 0 carries its replies, ready to route. All else leaves unchanged by output 1, which
usually leads to EnclaveESPDecap.

An SA is installed before any packet that came after it leaves, and no agent is needed. The enclave listens only
once its tenant has attested it, through the C<provision> handler, and only to a gateway that the tenant has
certified. C<enclavegw endpoint> writes the graph and serves the tenant.

=h provision read/write

Takes one of the tenant's messages, in hex. Reading gives the enclave's last reply. If the enclave is lost,
writing starts an empty one in its place, and fails until that is ready.

=h count read-only

Messages that the enclave took from the gateway.

=h drops read-only

The sum of C<drop_reasons>.

=h drop_reasons read-only

A JSON object: C<stranger> (not from GATEWAY), C<too_often> (over 20 handshake messages in a second) and
C<refused>.

=h last_error read-only

Why the enclave refused the gateway's last message. It is empty if it took it.

=a EnclaveESP, EnclaveESPDecap, EnclaveIKEBridge
*/

namespace egw {

class EnclaveEndpoint : public PushElement {
public:
    const char* class_name() const override { return "EnclaveEndpoint"; }
    const char* port_count() const override { return "1/1-2"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    void take_state(Element* old, ErrorHandler* errh) override;
    void add_handlers() override;

    void push_batch(int port, PacketBatch* batch) override;

private:
    enum Counter : uint8_t { taken, unknown_source, too_often, refused, counter_count };

    Buffer answer(const Address& source, Bytes message);
    bool may_start_handshake();
    DropCounts drop_counts() const;
    static int write_provision(const String& text, Element* element, void*, ErrorHandler* errh);

    Provisionable* enclave_ = nullptr;
    Address gateway_;
    Buffer last_reply_;
    std::atomic<Status> last_status_{Status::ok};
    std::atomic<uint64_t> counters_[counter_count] = {};
    std::atomic<int64_t> second_{0};
    std::atomic<unsigned> handshakes_{0};  // in that second
};

}  // namespace egw
