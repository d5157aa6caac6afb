// PortLoad: stands at the far end of two ring devices, net_ring_outside and net_ring_inside, and times a whole
// graph between them. Its own turns on the first thread cost next to nothing. The result has `ns` for a packet;
// `latencies`, from when each frame was due until it had come out; and the `rate` of cycles to ns. Beside those of
// load.hh, it takes:
//
//   GAP      nanoseconds between frames; 0 to have them all waiting
//   QUEUES   over which it spreads the frames as a NIC would: plaintext by flow, and ESP by tunnel
#include "load.hh"

// Click's configuration comes first.
#include <rte_eth_ring.h>

namespace egw::bench {
namespace {

constexpr unsigned most_queues = 2;

struct Link {
    rte_ring* to_gateway[most_queues];
    rte_ring* from_gateway[most_queues];
} outside, inside;

Link make_link(const std::string& name) {
    const auto ring = [&](const char* way, unsigned queue) {
        return rte_ring_create((name + way + std::to_string(queue)).c_str(), 32768, 0,
                               RING_F_SP_ENQ | RING_F_SC_DEQ);
    };
    Link link{{ring("_to", 0), ring("_to", 1)}, {ring("_from", 0), ring("_from", 1)}};
    rte_eth_from_rings(name.c_str(), link.to_gateway, most_queues, link.from_gateway, most_queues, 0);
    return link;
}

class PortLoad : public Load {
public:
    const char* class_name() const override { return "PortLoad"; }

private:
    int begin(Args& arguments) override {
        sent_ = 0;
        queues_ = 1;
        latencies_.clear();
        return read_plan(arguments)
            .read_m("GAP", number_arg(0, 1'000'000), gap_)
            .read("QUEUES", number_arg(1, most_queues), queues_)
            .complete();
    }

    const Link& near() const { return encap() ? inside : outside; }
    const Link& far() const { return encap() ? outside : inside; }

    // Each frame carries its number in a field that the gateway leaves alone.
    void traffic_made() override {
        for (std::vector<rte_mbuf*>& queue : waiting_) queue.clear();
        for (size_t i = 0; i < count_; ++i) {
            frames_[i]->hash.usr = i;
            waiting_[encap() || tunnels_ > 1 ? flow_of_[i] % queues_ : 0].push_back(frames_[i]);
        }
    }

    nlohmann::json advance() override {
        const double now = nanoseconds();
        if (now > 1e9 + static_cast<double>(count_) * gap_) throw std::runtime_error("frames were lost");
        if (!(gap_ == 0 && count_ > 1 ? all_are_through() : paced_are_through(now))) return nullptr;
        for (const rte_mbuf* frame : Frames(frames_).first(count_)) check_result(frame);
        return {{"ns", now / count_}, {"rate", cycles_in_a_nanosecond()}, {"latencies", latencies_}};
    }

    bool all_are_through() {
        for (unsigned queue = 0; sent_ == 0 && queue < queues_; ++queue) {
            rte_ring_enqueue_burst(near().to_gateway[queue], reinterpret_cast<void**>(waiting_[queue].data()),
                                   waiting_[queue].size(), nullptr);
        }
        if (std::exchange(sent_, count_) == 0) arrived_ = 0;
        if (arrived_ + rte_ring_count(far().from_gateway[0]) + rte_ring_count(far().from_gateway[1]) < count_)
            return false;
        for (rte_ring* ring : far().from_gateway) take_in_order(ring);
        return arrived_ == count_;
    }

    // A flow keeps to one queue and to its order, and so do an SA's sequence numbers.
    void take_in_order(rte_ring* ring) {
        std::map<uint32_t, uint32_t> last_frames, last_numbers;
        const auto rises = [](uint32_t& last, uint32_t next) { return std::exchange(last, next) < next; };
        for (rte_mbuf* out = nullptr; rte_ring_dequeue(ring, reinterpret_cast<void**>(&out)) == 0;) {
            if (is_arp(out)) {
                answer(out);
                continue;
            }
            const uint32_t number = out->hash.usr;
            if (number >= count_ || frames_[number] != out) throw std::runtime_error("a frame was copied");
            const Bytes esp = bytes_in(out).from(RTE_ETHER_HDR_LEN + ipv4_header_size);
            if (!rises(last_frames[flow_of_[number]], number + 1) ||
                (encap() && !rises(last_numbers[esp.u32(0)], esp.u32(4))))
                throw std::runtime_error("a frame was out of order");
            ++arrived_;
        }
    }

    bool paced_are_through(double now) {
        const size_t due = gap_ == 0 ? count_ : std::min<size_t>(count_, 1 + static_cast<size_t>(now) / gap_);
        sent_ += rte_ring_enqueue_burst(near().to_gateway[0], reinterpret_cast<void**>(&frames_[sent_]),
                                        due - sent_, nullptr);
        for (rte_ring* ring : far().from_gateway) {
            for (rte_mbuf* out = nullptr; rte_ring_dequeue(ring, reinterpret_cast<void**>(&out)) == 0;) {
                if (latencies_.size() == count_ || out != frames_[latencies_.size()]) {
                    if (is_arp(out)) {
                        answer(out);
                        continue;
                    }
                    if (count_ != 1) throw std::runtime_error("a frame was lost, copied or moved");
                    frames_[0] = out;  // it was copied while it waited
                }
                latencies_.push_back(static_cast<uint64_t>(now) - latencies_.size() * gap_);
            }
        }
        return latencies_.size() == count_;
    }

    void answer(rte_mbuf* request) const {
        turn_into_answer(request);
        rte_ring_enqueue(far().to_gateway[0], request);
    }

    uint32_t gap_ = 0;
    unsigned queues_ = 1;
    std::vector<rte_mbuf*> waiting_[most_queues];
    size_t sent_ = 0;
    size_t arrived_ = 0;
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
