// ESPBenchmark: times real elements and their peers on the same DPDK buffers, in one thread.
// Output 2n leads through an encap and output 2n+1 through a decap; both come back to the input.
// Writing "CONTENDER SIZE FLOWS BURSTS" to `run` times one slice, and `result` then has the nanoseconds
// for a packet, as [encap, decap]. CONTENDER is such an n, `cipher`, or a crypto device's name.
#include "dpdk/frame.hh"

// Click's configuration comes first.
#include <x86intrin.h>

#include <chrono>
#include <click/package.hh>
#include <map>
#include <random>
#include <utility>

#include "contender.hh"
#include "wire/ip.hh"

namespace egw::bench {
namespace {

class ESPBenchmark : public BatchElement {
public:
    ESPBenchmark() { in_batch_mode = BATCH_MODE_YES; }

    const char* class_name() const override { return "ESPBenchmark"; }
    const char* port_count() const override { return "1/2-"; }
    const char* processing() const override { return PUSH; }

    int initialize(ErrorHandler* errh) override {
        rte_mempool* pool = rte_pktmbuf_pool_create("benchmark", burst, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
        return pool != nullptr && rte_pktmbuf_alloc_bulk(pool, frames_, burst) == 0 ? 0 : errh->error("no buffers");
    }

    void push_batch(int /*port*/, PacketBatch* batch) override { returned_ = batch; }

    void add_handlers() override {
        add_write_handler("run", run, 0);
        add_reader(this, "result", [](ESPBenchmark& self) { return self.result_; });
    }

private:
    static int run(const String& text, Element* element, void*, ErrorHandler* errh) {
        return reporting_to(errh, [&] {
            const auto words = host::split(view(text), " ");
            static_cast<ESPBenchmark*>(element)->time_slice(
                std::string(words.at(0)), host::parse_number(words.at(1), 28, 1420),
                host::parse_number(words.at(2), 1, limits::sas), host::parse_number(words.at(3), 1, 1'000'000));
        });
    }

    void time_slice(const std::string& name, uint32_t size, uint32_t flows, uint64_t bursts) {
        const bool elements = std::isdigit(name[0]) != 0;
        std::unique_ptr<Contender>& peer = peers_[name];
        if (!elements && !peer) peer = name == "cipher" ? make_bare_cipher() : make_librte_ipsec(name.c_str());

        cycles_[0] = cycles_[1] = 0;
        const auto start_time = std::chrono::steady_clock::now();
        const uint64_t start_cycles = __rdtsc();
        for (uint64_t i = 0; i < bursts; ++i) {
            fill(size, flows);
            if (elements) {
                through_elements(2 * std::stoi(name));
            } else {
                timed(0, [&] { peer->encapsulate(frames_); });
                timed(1, [&] { peer->decapsulate(frames_); });
            }
            for (const rte_mbuf* frame : frames_) {
                if (frame->data_len != size || rte_pktmbuf_mtod(frame, uint8_t*)[size - 1] != filler) {
                    throw std::runtime_error(name + " did not give back the packet");
                }
            }
        }
        const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start_time;
        const double scale =
            elapsed.count() / static_cast<double>(__rdtsc() - start_cycles) / static_cast<double>(bursts * burst);
        result_ = "[" + std::to_string(scale * cycles_[0]) + "," + std::to_string(scale * cycles_[1]) + "]";
    }

    // UDP from 10.1.0.1 to one of the first `flows` addresses of 10.128.0.0/9, where a NIC would put it.
    void fill(uint32_t size, uint32_t flows) {
        for (rte_mbuf* frame : frames_) {
            frame->data_off = RTE_PKTMBUF_HEADROOM + 14;
            frame->pkt_len = frame->data_len = size;
            const MutableBytes packet(rte_pktmbuf_mtod(frame, uint8_t*), size);
            IpHeader header;
            header.source = {uint64_t{0x0a010001} << 32, 0, 4};
            header.destination = {uint64_t{0x0a800000 + random_() % flows} << 32, 0, 4};
            header.total_size = size;
            header.protocol = protocol::udp;
            memset(packet.data(), filler, size);
            write_ip_header(packet, header, 0);
        }
    }

    // Making packets of the frames is a port's work, and is not timed.
    void through_elements(int encap_output) {
        BatchBuilder batch;
        for (rte_mbuf* frame : frames_) batch.append(dpdk::to_packet(frame));
        timed(0, [&] { batch.push_to(*this, encap_output); });
        PacketBatch* sealed = whole_batch();
        timed(1, [&] { checked_output_push_batch(encap_output + 1, sealed); });
        for (Packet* packet = whole_batch()->first(); packet != nullptr;) {
            if (dpdk::take_frame(packet) == nullptr) throw std::runtime_error("a packet was copied");
            std::exchange(packet, packet->next())->kill();
        }
    }

    PacketBatch* whole_batch() {
        unsigned count = 0;
        for (Packet* packet = returned_ != nullptr ? returned_->first() : nullptr; packet != nullptr;
             packet = packet->next())
            ++count;
        if (count != burst) throw std::runtime_error("packets were dropped");
        return std::exchange(returned_, nullptr);
    }

    template <typename Step>
    void timed(int direction, Step step) {
        _mm_lfence();
        const uint64_t start = __rdtsc();
        step();
        _mm_lfence();
        cycles_[direction] += static_cast<double>(__rdtsc() - start);
    }

    static constexpr uint8_t filler = 0x5a;
    rte_mbuf* frames_[burst] = {};
    std::map<std::string, std::unique_ptr<Contender>> peers_;
    std::minstd_rand random_;
    PacketBatch* returned_ = nullptr;
    double cycles_[2] = {};
    std::string result_;
};

}  // namespace
}  // namespace egw::bench

extern "C" int init_module() {
    click_provide("espbenchmark");
    click_add_element_type(
        "ESPBenchmark", [](uintptr_t) -> Element* { return new egw::bench::ESPBenchmark; }, 0);
    return 0;
}
