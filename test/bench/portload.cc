// PortLoad: stands at the far end of two ring devices, net_ring_outside and net_ring_inside, and times a whole
// graph between them. The frames are made beforehand, so its own turns on the thread cost next to nothing. The
// result has `ns` for a packet; `latencies`, from when each frame was due until it had come out; and the `rate` of
// cycles to ns.
//
//   WAY     encap, from the inside to the outside; or decap, of ESP that librte_ipsec has made
//   SUITE   for decap
//   SIZE    of the inner packets
//   COUNT   of frames; the first each way must go alone, to wait for ARP
//   GAP     nanoseconds between frames; 0 to have them all waiting
#include "experiment.hh"

// Click's configuration comes first.
#include <rte_eth_ring.h>
#include <rte_ether.h>

#include <map>

#include "contender.hh"
#include "traffic.hh"

namespace egw::bench {
namespace {

constexpr unsigned frame_count = 8192;
constexpr uint64_t gateway_mac = 0x020000000001, station_mac = 0x020000000002;
constexpr uint32_t outside_address = 0xc6336401, peer_address = 0xc6336407;  // 198.51.100.1 and .7

struct Link {
    rte_ring* to_gateway;
    rte_ring* from_gateway;
} outside, inside;

Link make_link(const std::string& name) {
    const auto ring = [&](const char* way) {
        return rte_ring_create((name + way).c_str(), 2 * frame_count, 0, RING_F_SP_ENQ | RING_F_SC_DEQ);
    };
    Link link{ring("_to"), ring("_from")};
    rte_eth_from_rings(name.c_str(), &link.to_gateway, 1, &link.from_gateway, 1, 0);
    return link;
}

void write_ethernet_header(MutableBytes frame, uint16_t type) {
    frame.set_u64(0, gateway_mac << 16);
    frame.set_u64(6, station_mac << 16 | type);
}

// RFC 826.
void answer_arp(rte_mbuf* request, const Link& link) {
    const MutableBytes frame = bytes_in(request);
    const uint32_t asker = frame.u32(28);
    const uint32_t sought = frame.u32(38);
    write_ethernet_header(frame, RTE_ETHER_TYPE_ARP);
    frame.set_u64(20, uint64_t{2} << 48 | station_mac);
    frame.set_u32(28, sought);
    frame.set_u64(32, gateway_mac << 16);
    frame.set_u32(38, asker);
    rte_ring_enqueue(link.to_gateway, request);
}

class PortLoad : public Experiment {
public:
    const char* class_name() const override { return "PortLoad"; }
    const char* port_count() const override { return PORTS_0_0; }

private:
    void set_up() override { frames_ = make_frames("load", frame_count); }

    int begin(Args& arguments) override {
        start_ = sent_ = 0;
        latencies_.clear();
        return arguments.read_m("WAY", word_arg(), way_)
            .read_m("SUITE", word_arg(), suite_)
            .read_m("SIZE", number_arg(28, 1420), size_)
            .read_m("COUNT", number_arg(1, frame_count), count_)
            .read_m("GAP", number_arg(0, 1'000'000), gap_)
            .complete();
    }

    nlohmann::json advance() override {
        const bool encap = way_ == "encap";
        const Link& near = encap ? inside : outside;
        const Link& far = encap ? outside : inside;
        const double rate = cycles_in_a_nanosecond();
        if (start_ == 0) {
            make_traffic(encap);
            start_ = cycles_now();
        }
        const double now = static_cast<double>(cycles_now() - start_) / rate;
        const size_t due = gap_ == 0 ? count_ : std::min<size_t>(count_, 1 + static_cast<size_t>(now) / gap_);
        sent_ += rte_ring_enqueue_burst(near.to_gateway, reinterpret_cast<void**>(&frames_[sent_]), due - sent_,
                                        nullptr);

        for (rte_mbuf* out = nullptr; rte_ring_dequeue(far.from_gateway, reinterpret_cast<void**>(&out)) == 0;) {
            if (latencies_.size() == count_ || out != frames_[latencies_.size()]) {
                if (bytes_in(out).u16(12) == RTE_ETHER_TYPE_ARP) {
                    answer_arp(out, far);  // the gateway ignores an answer to its announcement
                    continue;
                }
                if (count_ != 1) throw std::runtime_error("a frame was lost, copied or moved");
                frames_[0] = out;  // it was copied while it waited
            }
            latencies_.push_back(static_cast<uint64_t>(now) - latencies_.size() * gap_);
        }
        if (latencies_.size() < count_) {
            if (now > 1e9 + static_cast<double>(count_) * gap_) throw std::runtime_error("frames were lost");
            return nullptr;
        }
        for (const rte_mbuf* frame : Frames(frames_).first(count_)) {
            if (bytes_in(frame)[RTE_ETHER_HDR_LEN + 9] != (encap ? protocol::esp : protocol::udp))
                throw std::runtime_error("a frame came out as it went in");
        }
        return {
            {"ns", now / count_}, {"rate", rate}, {"latencies", gap_ != 0 ? latencies_ : std::vector<uint64_t>()}};
    }

    void make_traffic(bool encap) {
        for (size_t first = 0; first < count_; first += peer_burst) {
            const Frames burst = Frames(frames_).subspan(first, std::min(peer_burst, count_ - first));
            for (rte_mbuf* frame : burst)
                fill(frame, size_, encap ? near_host : far_hosts, encap ? far_hosts : near_host);
            if (!encap) seal(burst);
            for (rte_mbuf* frame : burst) {
                rte_pktmbuf_prepend(frame, RTE_ETHER_HDR_LEN);
                write_ethernet_header(bytes_in(frame), RTE_ETHER_TYPE_IPV4);
            }
        }
    }

    void seal(Frames burst) {
        std::unique_ptr<Contender>& peer = peers_[suite_];
        if (!peer) peer = make_librte_ipsec("crypto_aesni_mb", suite_, 1);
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
    uint32_t gap_ = 0;
    size_t count_ = 0;
    std::vector<rte_mbuf*> frames_;
    std::map<std::string, std::unique_ptr<Contender>> peers_;
    uint64_t start_ = 0;
    size_t sent_ = 0;
    std::vector<uint64_t> latencies_;
};

}  // namespace

void make_ring_ports() {
    outside = make_link("outside");
    inside = make_link("inside");
}

Element* make_port_load(uintptr_t) {
    return new PortLoad;
}

}  // namespace egw::bench
