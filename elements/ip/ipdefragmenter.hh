#pragma once

#include <memory>
#include <mutex>

#include "ip/reassembly.hh"
#include "shared/support.hh"

/*
=c

IPDefragmenter()

=s ip

reassembles IPv4 and IPv6 fragments, without splitting batches

=d

IPDefragmenter takes IPv4 or IPv6 packets that start at the IP header. Packets that are not fragments pass
unchanged. A reassembled packet takes the place in the batch of the fragment that completed it. The packet's IP
header and destination annotations are set. An IPv6 fragment header is recognised only if it is the first extension
header.

Use this element in place of Click's IPReassembler on an untrusted link. A packet is dropped if its fragments
overlap, if it has more than 128 fragments, or if its fragments do not all arrive within 15 seconds. The element
holds up to 4 MB of fragments. Beyond that, the oldest incomplete packets are dropped.

Threads may share the element. The waiting fragments survive a hot-swap if the element keeps its name.

=h count read-only

The number of packets that were reassembled.

=h drops read-only

The number of fragments that were dropped.

=h drop_reasons read-only

A JSON object that counts dropped fragments by reason. The reasons are C<malformed>, C<duplicate>, C<conflict>,
C<timed_out> and C<evicted>.

=a EnclaveESPDecap, IPReassembler
*/

namespace egw {

class IPDefragmenter : public PushElement {
public:
    const char* class_name() const override { return "IPDefragmenter"; }
    const char* port_count() const override { return "1/1"; }

    void push_batch(int port, PacketBatch* batch) override;
    void take_state(Element* old, ErrorHandler* errh) override;
    void add_handlers() override;

private:
    Packet* absorb(Packet* fragment);
    DropCounts drops();

    std::unique_ptr<Reassembly> reassembly_ = std::make_unique<Reassembly>();
    std::mutex mutex_;
};

}  // namespace egw
