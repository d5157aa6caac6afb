#pragma once

#include <memory>
#include <mutex>

#include "ip/reassembly.hh"
#include "shared/support.hh"

/*
=c

IPDefragmenter()

=s ip

reassembles IPv4 and IPv6 fragments, and keeps batches whole

=d

Takes IPv4 or IPv6 packets that start at the IP header. Those that are not fragments pass untouched. A
reassembled packet takes the place of its last fragment, with its IP header and destination annotations
set. An IPv6 fragment header is seen only where it is the first extension header.

Use it in place of IPReassembler on an untrusted link. It gives up a packet whose fragments overlap, or are
more than 128, or do not all come in 15 seconds. It holds up to 4 MB, and makes room by giving up the
oldest. Threads may share it, and what it holds crosses a hot-swap if the element keeps its name.

=h count read-only

The number of packets that were reassembled.

=h drops read-only

The number of fragments that were given up.

=h drop_reasons read-only

The same, as a JSON object by reason: C<malformed>, C<duplicate>, C<conflict>, C<timed_out> and C<evicted>.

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
