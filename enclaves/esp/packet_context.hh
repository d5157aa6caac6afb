// One packet on its way through the enclave. All that it points to, but `buffer`, is private memory.
#pragma once

#include "common/host_memory.hh"
#include "esp/flow.hh"
#include "esp/sa.hh"
#include "wire/batch.hh"

// Each step is one function with all that it calls inside it: at 64 bytes, calls would cost as much as the work.
#define STEP __attribute__((noinline, flatten))

namespace egw::esp {

// What has been decided of it.
struct PacketState {
    Verdict verdict = Verdict::ok;
    bool moved = false;  // these three are to be reported as SaEvents
    bool inbound_rekey_due = false;
    bool outbound_rekey_due = false;
    uint16_t mtu = 0;          // for the Outcome
    uint16_t source_port = 0;  // if it arrived in UDP
    Sa* inbound = nullptr;     // the SA that it arrived under, if any
    Sa* outbound = nullptr;    // the SA that it leaves under, if any
};

struct PacketContext : PacketState {
    // For a packet that has an outbound SA. An SA whose keys the host gave hides nothing from it.
    bool relayed_for_tenant() const { return inbound != nullptr && inbound->delivered(); }

    HostBuffer buffer;
    MutableBytes frame;   // where the packet may grow: limits::esp_headroom before it and esp_tailroom after
    MutableBytes packet;  // as it came; and then what goes to the host if the verdict stays ok
    IpPacket outer;       // as it arrived, until it is wrapped anew
    IpPacket inner;
    CipherJob job;
    uint16_t destination_port = 0;
    uint8_t arrival_class = 0;  // the outer traffic class that it came with, for when it is relayed
    Address new_source;         // if it has moved
};

// Packets that lie next to each other in a group.
struct PacketRange {
    PacketContext* begin() const { return first; }
    PacketContext* end() const { return last; }
    bool empty() const { return first == last; }

    PacketContext* first = nullptr;
    PacketContext* last = nullptr;  // the one after
};

// The answer for the last flow of a batch.
struct LastSearch {
    LastFlow flow;
    Sa* sa = nullptr;
};

}  // namespace egw::esp
