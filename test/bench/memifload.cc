// MemifLoad: stands at the far end of a gateway's two memif links, in a process and on a core of its own. It fills
// the gateway's ring while the gateway is stopped, and then takes what comes out. So it has less to do than the
// gateway. The result has `ns` for a packet, once the first few have come. Beside those of load.hh, it takes:
//
//   OUTSIDE, INSIDE   its own ports
//   UNCHANGED         true for a gateway that only passes frames on
#include "load.hh"

// Click's configuration comes first.
#include "dpdk/port.hh"

namespace egw::bench {
namespace {

class MemifLoad : public Load {
public:
    const char* class_name() const override { return "MemifLoad"; }

private:
    static constexpr size_t untimed = 256;
    static constexpr uint16_t burst = 64;

    void set_up() override {
        Load::set_up();
        for (const uint16_t id : dpdk::all_ports()) ports_[id] = dpdk::Port::open(id, std::nullopt, {1, 0});
    }

    int begin(Args& arguments) override {
        return read_plan(arguments)
            .read_m("OUTSIDE", text_arg(dpdk::parse_port), outside_)
            .read_m("INSIDE", text_arg(dpdk::parse_port), inside_)
            .read_m("UNCHANGED", flag_arg(), unchanged_)
            .complete();
    }

    // A port frees what it has sent.
    void traffic_made() override {
        for (rte_mbuf* frame : Frames(frames_).first(count_)) rte_mbuf_refcnt_set(frame, 2);
    }

    nlohmann::json advance() override {
        dpdk::Port& near = *ports_.at(encap() ? inside_ : outside_);
        dpdk::Port& far = *ports_.at(encap() ? outside_ : inside_);
        nanoseconds();
        near.send(0, frames_.data(), count_);
        size_t arrived = 0;
        const auto time_of = [&](size_t count) {
            for (; arrived < count; arrived += take_results(far)) {
                if (nanoseconds() > 5e8) throw std::runtime_error("frames were lost");
            }
            return nanoseconds();
        };
        const double start = time_of(std::min(untimed, count_ - 1));
        const auto timed = static_cast<double>(count_ - arrived);
        return {{"ns", (time_of(count_) - start) / timed}};
    }

    size_t take_results(dpdk::Port& port) const {
        rte_mbuf* frames[burst];
        size_t results = 0;
        for (rte_mbuf* frame : std::span(frames, port.receive(0, frames, burst))) {
            if (is_arp(frame)) {
                turn_into_answer(frame);
                port.send(0, &frame, 1);
            } else {
                if (!unchanged_) check_result(frame);
                frames[results++] = frame;
            }
        }
        rte_pktmbuf_free_bulk(frames, results);
        return results;
    }

    std::map<uint16_t, std::shared_ptr<dpdk::Port>> ports_;
    uint16_t outside_ = 0;
    uint16_t inside_ = 0;
    bool unchanged_ = false;
};

}  // namespace

Element* make_memif_load(uintptr_t) {
    return new MemifLoad;
}

}  // namespace egw::bench
