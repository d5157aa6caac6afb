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

receives the SAs of a tenant's VM from its gateway

=d

EnclaveEndpoint takes unfragmented IPv4 or IPv6 packets that are addressed to this machine. Packets from the address
GATEWAY to UDP port 4510 are the attested channel from the gateway's EnclaveIKE. The element passes them to the
EnclaveESP or EnclaveClient named ENCLAVE. Output 0 carries the enclave's replies, ready to route. Packets that are
not for UDP port 4510 leave unchanged by output 1, which usually leads to EnclaveESPDecap.

An SA is installed before any packet that arrived after it leaves the element. An endpoint needs no agent.

The enclave accepts the channel only after its tenant has attested the enclave, through the C<provision> handler.
The enclave accepts only a gateway that the tenant has certified. C<enclavegw endpoint> generates the graph, and
serves the tenant's requests.

=h provision read/write

Writing passes one message from the tenant to the enclave, in hex. Reading gives the enclave's last reply. If the
enclave is lost, a write starts a new, empty enclave. Writes fail until the new enclave is ready.

=h count read-only

The number of messages from the gateway that the enclave accepted.

=h drops read-only

The sum of the counts in C<drop_reasons>.

=h drop_reasons read-only

A JSON object that counts dropped messages by reason. C<stranger> means that the message did not come from GATEWAY,
or was too short. C<too_often> means that over 20 handshake messages arrived in one second. C<refused> means that
the enclave refused the message.

=h last_error read-only

The reason why the enclave refused the gateway's last message. The value is empty if the enclave accepted that
message.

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
