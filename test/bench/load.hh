// What PortLoad and MemifLoad share: they stand for the networks on both sides of a gateway. The frames are made
// beforehand, so that they are not timed.
//
//   WAY       encap, from the inside to the outside; or decap, of ESP that librte_ipsec has made
//   SUITE     for decap
//   SIZE      of the inner packets; 0 for IMIX
//   COUNT     of frames; the first each way must go alone, to wait for ARP
//   FLOWS     among which each packet's is picked at random
//   TUNNELS   1, or one for each flow
#pragma once

#include "experiment.hh"

// Click's configuration comes first.
#include <rte_ether.h>

#include <map>

#include "contender.hh"
#include "traffic.hh"

namespace egw::bench {

class Load : public Experiment {
public:
    const char* port_count() const override { return PORTS_0_0; }

protected:
    static constexpr unsigned frame_count = 16384;

    void set_up() override { frames_ = make_frames(name().c_str(), frame_count); }

    Args& read_plan(Args& arguments) {
        start_ = 0;
        flows_ = tunnels_ = 1;
        return arguments.read_m("WAY", word_arg(), way_)
            .read_m("SUITE", word_arg(), suite_)
            .read_m("SIZE", number_arg(0, 1420), size_)
            .read_m("COUNT", number_arg(1, frame_count), count_)
            .read("FLOWS", number_arg(1, limits::sas), flows_)
            .read("TUNNELS", number_arg(1, limits::sas), tunnels_);
    }

    bool encap() const { return way_ == "encap"; }

    // The first call makes the frames, and starts the clock.
    double nanoseconds() {
        const double rate = cycles_in_a_nanosecond();
        if (start_ == 0) {
            make_traffic();
            start_ = cycles_now();
        }
        return static_cast<double>(cycles_now() - start_) / rate;
    }

    static bool is_arp(const rte_mbuf* frame) { return bytes_in(frame).u16(12) == RTE_ETHER_TYPE_ARP; }

    // RFC 826. The gateway ignores an answer to its announcement.
    static void turn_into_answer(rte_mbuf* request) {
        const MutableBytes frame = bytes_in(request);
        const uint32_t asker = frame.u32(28);
        const uint32_t sought = frame.u32(38);
        write_ethernet_header(frame, RTE_ETHER_TYPE_ARP);
        frame.set_u64(20, uint64_t{2} << 48 | station_mac);
        frame.set_u32(28, sought);
        frame.set_u64(32, gateway_mac << 16);
        frame.set_u32(38, asker);
    }

    void check_result(const rte_mbuf* frame) const {
        if (bytes_in(frame)[RTE_ETHER_HDR_LEN + 9] != (encap() ? protocol::esp : protocol::udp))
            throw std::runtime_error("a frame came out as it went in");
    }

    virtual void traffic_made() {}

    size_t count_ = 0;
    std::vector<rte_mbuf*> frames_;
    std::vector<uint32_t> flow_of_;  // each frame
    unsigned tunnels_ = 1;

private:
    static constexpr uint64_t gateway_mac = 0x020000000001, station_mac = 0x020000000002;
    static constexpr uint32_t outside_address = 0xc6336401, peer_address = 0xc6336407;  // 198.51.100.1 and .7

    static void write_ethernet_header(MutableBytes frame, uint16_t type) {
        frame.set_u64(0, gateway_mac << 16);
        frame.set_u64(6, station_mac << 16 | type);
    }

    void make_traffic() {
        flow_of_.clear();
        for (size_t first = 0; first < count_; first += peer_burst) {
            const Frames burst = Frames(frames_).subspan(first, std::min(peer_burst, count_ - first));
            for (rte_mbuf* frame : burst) {
                const uint32_t far_host = far_hosts + flow_of_.emplace_back(random_() % flows_);
                fill(frame, pick_size(size_, random_), encap() ? near_host : far_host,
                     encap() ? far_host : near_host);
            }
            if (!encap()) encrypt(burst);
            for (rte_mbuf* frame : burst) {
                rte_pktmbuf_prepend(frame, RTE_ETHER_HDR_LEN);
                write_ethernet_header(bytes_in(frame), RTE_ETHER_TYPE_IPV4);
            }
        }
        traffic_made();
    }

    void encrypt(Frames burst) {
        std::unique_ptr<Contender>& peer = peers_[{suite_, tunnels_}];
        if (!peer) peer = make_librte_ipsec("crypto_aesni_mb", suite_, tunnels_);
        peer->encapsulate(burst);
        for (rte_mbuf* frame : burst) {
            const IpHeader outer{{uint64_t{peer_address} << 32, 0, 4},
                                 {uint64_t{outside_address} << 32, 0, 4},
                                 frame->data_len,
                                 0,
                                 protocol::esp};
            write_ip_header(bytes_in(frame), outer, 0);
        }
    }

    std::string way_;
    std::string suite_;
    uint32_t size_ = 0;
    uint32_t flows_ = 1;
    uint64_t start_ = 0;
    std::minstd_rand random_;
    std::map<std::pair<std::string, unsigned>, std::unique_ptr<Contender>> peers_;
};

}  // namespace egw::bench
