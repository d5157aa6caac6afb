#pragma once

#include "esp/enclaveesp.hh"
#include "shared/drop_reasons.hh"
#include "shared/message_parts.hh"

/*
=c

EnclaveIKEBridge(ENCLAVE, AGENT [, I<keywords> ENDPOINTS])

=s ipsec

passes IKE datagrams between the graph and ikeagent

=d

Takes whole IPv4 or IPv6 packets that are addressed to this gateway. Those that are IKE, on UDP port 500 or
behind the non-ESP marker on port 4500, go to the agent. NAT keepalives
are counted and freed. All else, ESP in UDP too, leaves unchanged and in its batch by output 1, which usually leads
to EnclaveESPDecap.

Output 0 carries the agent's datagrams and keepalives, as IP packets that are ready to route.

The bridge also tells the agent what happens in the EnclaveESP named ENCLAVE: an SA reaches a soft limit, a
peer's NAT mapping changes, a packet has no SA, or one arrives under an unknown SPI. It never waits for the
agent. If the agent is slow or gone, datagrams for it are dropped and counted, and ESP goes on.

While the agent awaits the response that will make a Child SA, ESP under that SA's SPI is held back, up to 4 MB
in all, and leaves by output 1 once the SA is installed.

UDP checksums are not checked, since IKE authenticates every byte that it acts on.

=over 8

=item AGENT

The path of a UNIX socket to listen at, for the router's owner alone. The socket and the agent's connection
belong to the process: a hot-swapped graph that keeps the path keeps them. The agent finds the handlers by
this element's name.

=item ENDPOINTS

Whether what a tenant's endpoints send to UDP port 4510, and its clients to 4500, goes to the agent too. Default is
false.

=back

=h count read-only

IKE datagrams passed to the agent.

=h sent read-only

Datagrams and keepalives from the agent.

=h held read-only

ESP packets that came before their SA, and were held back for it.

=h keepalives read-only

Keepalives that arrived.

=h drops read-only

The sum of C<drop_reasons>.

=h drop_reasons read-only

A JSON object: C<no_agent>, C<agent_busy> (its queue is full, or half full and this is an IKE_SA_INIT request)
and C<bad_length>.

=h connected read-only

Whether an agent is connected.

=h channel read/write

Takes EnclaveIKE's next message on the attested channel, in hex: a step of pairing, or a Child SA that only the
paired EnclaveESP can open, and only once. Reading gives the enclave's last reply. A new Child SA receives at
once, and sends only after C<send>. If the enclave is lost, writing starts an empty one in its place, and fails
until that is ready. A long message may come in parts, each but the last ending in C<+>.

=h accounts read/write

Takes a Child SA's inbound SPI, a space and a name; the agent gives its tunnel's. Reading gives a JSON object with
the C<packets>, C<bytes> and C<drops>, C<in> and C<out>, of all the Child SAs that each name has had. If one of
them is sending now, C<sending_to> has its peer's address.

=h expire write-only

Takes a Child SA's inbound SPI, a space and a number of milliseconds. The router deletes the SA after that time,
whether the agent is running or not.

=h enclave read-only

ENCLAVE's full name.

=h agent read-only

AGENT.

=h send write-only

Given a Child SA's inbound SPI, makes it the one that sends for its selectors.

=h stand_by write-only

Stops a Child SA from sending until the next C<send>. It goes on receiving.

=h stop_sending write-only

Deletes the outbound half of a Child SA.

=h delete write-only

Deletes a Child SA and wipes its keys. It is no error if it is gone.

=h move write-only

Given C<SPI, REMOTE address, PORT n>, sends a Child SA's ESP in UDP there from now on.

=h stages read-only

A JSON object with a number for each function whose GATEWAY is ENCLAVE, by the last part of its name. The number
changes when the function has a new enclave, and is 0 while that is lost.

=h stage read/write

As C<channel>, for one of those functions: it takes that name, a space and the message.

=h children read-only

A JSON list of the Child SAs and the hops to endpoints, each with its inbound C<spi>, its C<remote> address and
its C<action>. Those of clients also have C<client>.

=a EnclaveESP, EnclaveESPDecap, EnclaveEndpoint
*/

namespace egw {

class EnclaveIKEBridge : public PushElement {
public:
    const char* class_name() const override { return "EnclaveIKEBridge"; }
    const char* port_count() const override { return "1/1-2"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    void take_state(Element* old, ErrorHandler* errh) override;
    void add_handlers() override;

    void push_batch(int port, PacketBatch* batch) override;
    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;

private:
    enum Counter : uint8_t { passed, sent, held, keepalives, no_agent, agent_busy, bad_length, counter_count };

    bool take(Bytes packet);
    void release(uint32_t child);
    DropCounts drop_counts() const;
    static int open_account(const String& text, Element* element, void*, ErrorHandler* errh);
    static int write_channel(const String& text, Element* element, void*, ErrorHandler* errh);
    static int write_stage(const String& text, Element* element, void*, ErrorHandler* errh);
    template <SaCommandType what>
    static int control_sa(const String& text, Element* element, void*, ErrorHandler* errh);

    EnclaveESP* esp_ = nullptr;
    std::string path_;
    std::shared_ptr<AgentLink> link_;
    bool endpoints_ = false;
    Buffer last_reply_;
    Buffer last_stage_reply_;
    MessageParts parts_;
    std::atomic<uint64_t> counters_[counter_count] = {};
    Task task_{this};
};

}  // namespace egw
