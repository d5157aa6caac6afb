#pragma once

#include "dpdk/frameelement.hh"
#include "esp/enclaveesp.hh"
#include "shared/drop_reasons.hh"
#include "shared/message_parts.hh"

/*
=c

EnclaveIKEBridge(ENCLAVE, AGENT [, I<keywords> ENDPOINTS])

=s ipsec

passes IKE datagrams between the graph and ikeagent

=d

EnclaveIKEBridge takes unfragmented IPv4 or IPv6 packets that are addressed to this gateway. IKE datagrams go to the
agent. They are the datagrams on UDP port 500, and those on port 4500 that have the non-ESP marker. NAT-T keepalives
are counted and discarded. All other packets, including ESP in UDP, leave by output 1, unchanged and still in their
batch. Output 1 usually leads to EnclaveESPDecap.

Output 0 carries the agent's datagrams and keepalives, as IP packets that are ready to route.

The bridge also tells the agent about events in the EnclaveESP named ENCLAVE. The agent hears when an SA reaches a
soft limit, when a peer's NAT mapping changes, when a packet has no SA, and when a packet arrives with an unknown
SPI.

The bridge never waits for the agent. If the agent is slow or not running, datagrams for the agent are dropped and
counted. ESP traffic continues.

ESP can arrive while the agent is still waiting for the response that creates its Child SA. The bridge holds such
packets, up to 4 MB in all. The packets leave by output 1 once the SA is installed.

The bridge does not check UDP checksums, because IKE authenticates every byte that it acts on.

=over 8

=item AGENT

The path of the UNIX socket on which the bridge listens for the agent. Only the router's owner can connect. The
socket and the agent's connection survive a hot-swap if the path stays the same. The agent finds the bridge's
handlers by this element's name.

=item ENDPOINTS

Boolean. If true, the agent also gets what a tenant's endpoints send to UDP port 4510, and what its clients send to
port 4500. The default is false.

=back

=h count read-only

The number of IKE datagrams passed to the agent.

=h sent read-only

The number of datagrams and keepalives sent for the agent.

=h held read-only

The number of ESP packets that arrived before their SA, and were held for it.

=h keepalives read-only

The number of NAT-T keepalives that arrived.

=h drops read-only

The sum of the counts in C<drop_reasons>.

=h drop_reasons read-only

A JSON object that counts dropped datagrams by reason. C<no_agent> means that no agent was connected. C<agent_busy>
means that the agent's queue was full. An IKE_SA_INIT request counts as C<agent_busy> as soon as the queue is half
full. C<bad_length> means that the datagram was too short or too long, or disagreed with its UDP length.

=h connected read-only

C<true> if an agent is connected, and otherwise C<false>.

=h channel read/write

Writing passes EnclaveIKE's next message on the attested channel to EnclaveESP, in hex. The message is a step of
pairing, or an encrypted Child SA. Only the paired EnclaveESP can decrypt that Child SA, and only once. Reading
gives the enclave's last reply. A new Child SA receives at once, but sends only after a write to C<send>. If the
enclave is lost, a write starts a new, empty enclave. Writes fail until the new enclave is ready. A long message may
be written in parts, where each part but the last ends in C<+>.

=h background_channel read/write

The same as C<channel>, but another thread passes the message on, so packets do not wait for it. The agent uses this
handler for pairing, which brings the whole policy, and for the signed status. The write returns at once. Reading
gives C<busy> until the enclave has finished. It then gives the enclave's reply, or C<error:> and the reason for a
refusal. A write fails while the enclave is busy.

=h accounts read/write

Writing counts a Child SA's traffic under a name. Write the Child SA's inbound SPI, a space and the name. The agent
uses the tunnel's name. Reading gives a JSON object with each name's totals over all the Child SAs that the name has
had. The totals are C<packets>, C<bytes> and C<drops>, for C<in> and for C<out>. If one of those Child SAs is
sending now, C<sending_to> has its peer's address. C<inner_mtu> is the lowest of the name's outbound SAs. The
object can be read in pages, like EnclaveESP's C<sas>. With a name in hex as the parameter, the page begins at that
name.

=h expire write-only

Takes a Child SA's inbound SPI, a space and a number of milliseconds. The router deletes the Child SA after that
time, whether or not the agent is running.

=h enclave read-only

The full name of the ENCLAVE element.

=h agent read-only

The value of the AGENT argument.

=h send write-only

Takes a Child SA's inbound SPI. That Child SA becomes the one that sends for its traffic selectors.

=h stand_by write-only

Takes a Child SA's inbound SPI. The Child SA stops sending until the next write to C<send>. The Child SA still
receives.

=h stop_sending write-only

Takes a Child SA's inbound SPI, and deletes the outbound SA of that Child SA.

=h delete write-only

Takes a Child SA's inbound SPI, deletes the Child SA and wipes its keys. Deleting a Child SA that is already gone is
not an error.

=h move write-only

Takes C<SPI, REMOTE address, PORT n>. From then on, the Child SA sends its ESP in UDP to that address and port.

=h stages read-only

A JSON object with a number for each network function whose GATEWAY is ENCLAVE. The key is the last part of the
function's element name. The number changes when the function gets a new enclave. The number is 0 while the
function's enclave is lost.

=h stage read/write

The same as C<channel>, for one of the functions in C<stages>. Write the function's key in C<stages>, a space and
the message.

=h children read-only

A JSON list of the Child SAs and the hops to endpoints. Each entry has its inbound C<spi>, its C<remote> address and
its C<action>. A client's entry also has C<client>. The list can be read in pages, like EnclaveESP's C<sas>.

=a EnclaveESP, EnclaveESPDecap, EnclaveEndpoint
*/

namespace egw {

class EnclaveIKEBridge : public FrameElement {
public:
    const char* class_name() const override { return "EnclaveIKEBridge"; }
    const char* port_count() const override { return "1/1-2"; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    void take_state(Element* old, ErrorHandler* errh) override;
    void add_handlers() override;

    void push_batch(int port, PacketBatch* batch) override;
    bool push_frames(FrameBatch& batch) override;
    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;

    SharedEsp& live() { return esp_->live(); }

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
