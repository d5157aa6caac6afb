#pragma once

#include "functions/functionelement.hh"

/*
=c

EnclaveIDS([I<keywords> RULES, ...])

=s functions

matches Snort and Suricata rules, inside an enclave

=d

EnclaveIDS is an intrusion detection system (IDS) for IPv4 and IPv6. The element takes the packets of both
directions, and matches Snort 2, Snort 3 and Suricata rules against the packets, their reassembled TCP streams and
their HTTP messages. A rule either raises an alert or drops the packet. After a drop, the rest of that TCP
connection is dropped too.

Output 0 carries the packets that pass. The optional output 1 carries all other packets, unchanged.

The element's arguments and its other handlers are the same as EnclaveFirewall's.

=h key_log write-only

Takes lines of a TLS key log, as programs write them to SSLKEYLOGFILE. The IDS uses them if its rules have
C<config unreadable_tls>. After the first write, even an empty one, a packet whose key has not come waits in the
element for up to a quarter of a second. A hot-swap drops the packets that are waiting.

=a EnclaveFirewall
*/

namespace egw {

class EnclaveIDS : public FunctionElement {
public:
    EnclaveIDS() : FunctionElement("ids", Shape::filter) {}
    ~EnclaveIDS() override;
    const char* class_name() const override { return "EnclaveIDS"; }

    int initialize(ErrorHandler* errh) override;
    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;
    void add_handlers() override;

private:
    bool defer(Packet* packet) override;
    void offer_again_after(std::chrono::nanoseconds delay);

    host::Descriptor timer_;
    std::mutex deferring_;
    std::vector<Packet*> deferred_;
    bool keys_came_ = false;  // since the deferred packets were last offered
};

}  // namespace egw
