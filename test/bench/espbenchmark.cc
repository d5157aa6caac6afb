// ESPBenchmark: times real elements, or a peer, on the same DPDK buffers. Each output leads through one element and
// back to the input. The result has `ns`, the nanoseconds for a packet in each step.
//
//   OUTPUT, STEPS          the packets take STEPS outputs in turn, from this one on; or
//   PEER, SUITE, TUNNELS   they go through `cipher`, `copying-cipher`, or librte_ipsec on that device
//   SIZE                   of the inner packets; 0 for IMIX
//   FLOWS                  among which each packet's is picked at random
//   BURST, BURSTS          the packets in a batch, and the batches that a port would read in one turn
//   FRAMES                 true to hand them on as a port's frames, and not as Click packets
//   PACKETS                in all
#include "dpdk/frame.hh"

// Click's configuration comes first.
#include <map>
#include <random>

#include "contender.hh"
#include "experiment.hh"
#include "shared/backlog.hh"
#include "traffic.hh"

namespace egw::bench {
namespace {

class ESPBenchmark : public Experiment {
public:
    const char* class_name() const override { return "ESPBenchmark"; }
    const char* port_count() const override { return "-/-"; }

    void push_batch(int /*port*/, PacketBatch* batch) override { returned_.push_back(batch); }
    bool push_frames(FrameBatch& /*batch*/) override { return frames_returned_ = true; }

private:
    static constexpr unsigned most_frames = 2048;

    struct Plan {
        int output = 0;
        int steps = 2;
        std::string peer;
        std::string suite = "aes256gcm16";
        unsigned tunnels = 1;
        uint32_t size = 0;
        uint32_t flows = 1;
        unsigned burst = peer_burst;
        unsigned bursts = 1;
        unsigned packets = 0;
        bool frames = false;
    };

    void set_up() override { all_frames_ = make_frames(name().c_str(), most_frames); }

    int begin(Args& arguments) override {
        plan_ = {};
        return arguments.read("OUTPUT", number_arg(0, 1000), plan_.output)
            .read("STEPS", number_arg(1, 8), plan_.steps)
            .read("PEER", word_arg(), plan_.peer)
            .read("SUITE", word_arg(), plan_.suite)
            .read("TUNNELS", number_arg(1, limits::sas), plan_.tunnels)
            .read_m("SIZE", number_arg(0, 1420), plan_.size)
            .read("FLOWS", number_arg(1, limits::sas), plan_.flows)
            .read("BURST", number_arg(1, limits::batch), plan_.burst)
            .read("BURSTS", number_arg(1, most_frames / limits::batch), plan_.bursts)
            .read("FRAMES", flag_arg(), plan_.frames)
            .read_m("PACKETS", number_arg(1, 100'000'000), plan_.packets)
            .complete();
    }

    nlohmann::json advance() override {
        Contender* peer = plan_.peer.empty() ? nullptr : &find_peer();
        const Frames frames = Frames(all_frames_).first(size_t{plan_.burst} * plan_.bursts);
        cycles_.assign(plan_.steps, 0);
        size_t done = 0;
        for (; done < plan_.packets; done += frames.size()) {
            for (rte_mbuf* frame : frames)
                fill(frame, pick_size(plan_.size, random_), near_host, far_hosts + random_() % plan_.flows);
            if (peer != nullptr) {
                timed(0, [&] { peer->encapsulate(frames); });
                timed(1, [&] { peer->decapsulate(frames); });
            } else if (plan_.frames) {
                through_elements_as_frames(frames);
            } else {
                through_elements(frames);
            }
            for (const rte_mbuf* frame : frames) {
                const Bytes packet = bytes_in(frame);
                if (packet.u16(2) != packet.size() || packet.u32(12) != near_host || packet.last(1)[0] != filler)
                    throw std::runtime_error("a packet did not come back as it went");
            }
        }
        for (double& cycles : cycles_) cycles /= cycles_in_a_nanosecond() * static_cast<double>(done);
        return {{"ns", cycles_}};
    }

    Contender& find_peer() {
        if (plan_.burst * plan_.bursts > peer_burst) throw std::runtime_error("the burst is too large for a peer");
        std::unique_ptr<Contender>& peer = peers_[{plan_.peer, plan_.suite, plan_.tunnels}];
        if (!peer) {
            peer = plan_.peer.ends_with("cipher") ? make_bare_cipher(plan_.peer == "copying-cipher")
                                                  : make_librte_ipsec(plan_.peer, plan_.suite, plan_.tunnels);
        }
        return *peer;
    }

    void through_elements_as_frames(Frames frames) {
        if (plan_.bursts != 1) throw std::runtime_error("frames go one batch at a time");
        FrameBatch batch;
        batch.start = FrameBatch::Start::ip;
        for (rte_mbuf* frame : frames) {
            const MutableBytes bytes = bytes_in(frame);
            batch.slots[batch.count] = {bytes.data(), frame->data_len, uint32_t{frame->buf_len} - frame->data_off};
            batch.mbufs[batch.count++] = frame;
        }
        for (int step = 0; step < plan_.steps; ++step) {
            timed(step, [&] { output_frames(plan_.output + step, batch); });
            if (!std::exchange(frames_returned_, false)) throw std::runtime_error("the frames became packets");
        }
        batch.update_mbufs();
    }

    // Making packets of the frames, and batches of the packets, is a port's work and is not timed.
    void through_elements(Frames frames) {
        packets_.clear();
        for (rte_mbuf* frame : frames) packets_.push_back(dpdk::to_packet(frame));
        for (int step = 0; step < plan_.steps; ++step) {
            BatchBuilder batches[most_frames / limits::batch];
            for (size_t i = 0; i < packets_.size(); ++i) batches[i / plan_.burst].append(packets_[i]);
            timed(step, [&] {
                Backlog::Scope scope;
                for (unsigned i = 0; i < plan_.bursts; ++i) {
                    batches[i].push_to(*this, plan_.output + step);
                    scope.collect_ready();
                }
            });
            packets_.clear();
            for (PacketBatch* batch : returned_) {
                for (Packet* packet = batch->first(); packet != nullptr; packet = packet->next())
                    packets_.push_back(packet);
            }
            returned_.clear();
            if (packets_.size() != frames.size()) throw std::runtime_error("packets were dropped");
        }
        for (size_t i = 0; i < frames.size(); ++i) {
            if (dpdk::take_frame(packets_[i]) != frames[i])
                throw std::runtime_error("a packet was copied or moved");
            packets_[i]->kill();
        }
    }

    template <typename Step>
    void timed(int step, Step work) {
        const uint64_t start = cycles_now();
        work();
        cycles_[step] += static_cast<double>(cycles_now() - start);
    }

    std::vector<PacketBatch*> returned_;
    bool frames_returned_ = false;
    Plan plan_;
    std::vector<rte_mbuf*> all_frames_;
    std::vector<Packet*> packets_;
    std::map<std::tuple<std::string, std::string, unsigned>, std::unique_ptr<Contender>> peers_;
    std::minstd_rand random_;
    std::vector<double> cycles_;
};

}  // namespace

Element* make_esp_benchmark(uintptr_t) {
    return new ESPBenchmark;
}

}  // namespace egw::bench
