// One packet on its way through the enclave. All that it points to, but `buffer`, is private memory.
#pragma once

#include "common/host_memory.hh"
#include "esp/sa.hh"
#include "wire/batch.hh"

namespace egw::esp {

struct Transit {
    HostBuffer buffer;
    Verdict verdict = Verdict::ok;
    uint16_t mtu = 0;          // for the Outcome
    uint16_t source_port = 0;  // if it arrived in UDP
    bool moved = false;        // these three are to be reported as SaEvents
    bool inbound_rekey_due = false;
    bool outbound_rekey_due = false;

    MutableBytes frame;     // where the packet may grow: limits::esp_lead before it and esp_tail after
    MutableBytes packet;    // as it now stands; what goes to the host if the verdict stays ok
    MutableBytes original;  // to forward: the packet as it arrived
    IpHeader outer;         // as it arrived
    IpHeader inner;

    Sa* inbound = nullptr;   // the SA that it arrived under, if any
    Sa* outbound = nullptr;  // the SA that it leaves under, if any
    CipherJob job;
};

inline void prepare_job(CipherJob& job, const Sa& sa, MutableBytes packet, uint64_t sequence) {
    job.suite = &sa.suite;
    job.keys = &*sa.keys;
    job.packet = packet;
    job.sequence = sequence;
    job.esn = sa.parameters.esn != 0;
}

}  // namespace egw::esp
