// LPMPeer(FILE): routes IPv4 as DPDK's l3fwd does, with rte_lpm, and with the checks and the TTL that
// EnclaveIPLookup has. The file has each route's 32-bit prefix and its length, in order. All go to output 0.
#include "experiment.hh"

// Click's configuration comes first.
#include <rte_lpm.h>

#include <fstream>

#include "shared/ip_packet.hh"

namespace egw::bench {
namespace {

class LpmPeer : public PushElement {
public:
    ~LpmPeer() override { rte_lpm_free(table_); }

    const char* class_name() const override { return "LPMPeer"; }
    const char* port_count() const override { return PORTS_1_1; }

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        std::ifstream file(conf[0].c_str(), std::ios::binary);
        rte_lpm_config config{1 << 21, 1 << 14, 0};
        table_ = rte_lpm_create("peer", SOCKET_ID_ANY, &config);
        for (std::array<uint8_t, 5> route; file.read(reinterpret_cast<char*>(route.data()), route.size());) {
            if (table_ == nullptr || rte_lpm_add(table_, Bytes(route).u32(0), route[4], route[2] % 16) < 0)
                return errh->error("rte_lpm has no room");
        }
        return 0;
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        WritablePacket* packets[limits::batch];
        uint32_t addresses[limits::batch];
        uint32_t hops[limits::batch];
        size_t count = 0;
        for (Packet* packet = batch->first(); packet != nullptr; packet = packet->next(), ++count) {
            packets[count] = static_cast<WritablePacket*>(packet);
            addresses[count] = bytes_of(packet).u32(16);
        }
        rte_lpm_lookup_bulk(table_, addresses, hops, count);
        BatchBuilder routed;
        for (size_t i = 0; i < count; ++i) {
            const MutableBytes bytes(packets[i]->data(), packets[i]->length());
            if ((hops[i] & RTE_LPM_LOOKUP_SUCCESS) == 0 || bytes[0] != 0x45 || bytes.u16(2) > bytes.size() ||
                bytes[8] <= 1 || Checksum().add(bytes.first(ipv4_header_size)).field() != 0) {
                packets[i]->kill();
                continue;
            }
            bytes.set_u16(10, Checksum::resume(bytes.u16(10)).add(0xfeff).field());
            --bytes[8];
            annotate_ip(packets[i]);
            memcpy(packets[i]->anno_u8() + DST_IP_ANNO_OFFSET, &hops[i], DST_IP_ANNO_SIZE);
            routed.append(packets[i]);
        }
        routed.push_to(*this, 0);
    }

private:
    rte_lpm* table_ = nullptr;
};

}  // namespace

Element* make_lpm_peer(uintptr_t) {
    return new LpmPeer;
}

}  // namespace egw::bench
