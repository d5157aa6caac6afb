// FunctionLoad: times whatever stands between its output and its input, which the packets must all reach. It sends
// them in batches as a port does, written beforehand, so its own time is small. The result has `ns` for a packet.
//
//   FILE    of packets, each after its 32-bit size; each run goes on from where the last stopped
//   COUNT   how many to send
//   BATCH   how many at once
#include "experiment.hh"

// Click's configuration comes first.
#include <fstream>

#include "shared/backlog.hh"
#include "traffic.hh"

namespace egw::bench {
namespace {

class FunctionLoad : public Experiment {
public:
    const char* class_name() const override { return "FunctionLoad"; }
    const char* port_count() const override { return PORTS_1_1; }

    void push_batch(int /*port*/, PacketBatch* batch) override { arrived_.push_back(batch->first()); }

private:
    static constexpr size_t in_a_round = 2048;  // as a port's pool would have in use

    void set_up() override {}

    int begin(Args& arguments) override {
        return arguments.read_m("FILE", word_arg(), path_)
            .read_m("COUNT", number_arg(1, 1 << 24), count_)
            .read_m("BATCH", number_arg(1, limits::batch), batch_)
            .complete();
    }

    nlohmann::json advance() override {
        if (path_ != loaded_) {
            std::ifstream file(loaded_ = path_, std::ios::binary);
            content_.resize(std::filesystem::file_size(path_));
            file.read(reinterpret_cast<char*>(content_.data()), static_cast<std::streamsize>(content_.size()));
            rest_ = Reader({});
        }
        uint64_t cycles = 0;
        for (size_t done = 0; done < count_; done += in_a_round)
            cycles += round(std::min(in_a_round, count_ - done));
        return {{"ns", static_cast<double>(cycles) / cycles_in_a_nanosecond() / static_cast<double>(count_)}};
    }

    uint64_t round(size_t count) {
        std::vector<BatchBuilder> batches((count + batch_ - 1) / batch_);
        for (size_t i = 0; i < count; ++i) {
            if (rest_.done()) rest_ = Reader(content_);
            const auto bytes = rest_.get<Bytes>();
            batches[i / batch_].append(
                Packet::make(link_headroom, bytes.data(), bytes.size(), 2 * limits::esp_growth));
        }
        const uint64_t start = cycles_now();
        {
            Backlog::Scope scope;
            for (BatchBuilder& batch : batches) {
                batch.push_to(*this, 0);
                scope.collect_ready();
            }
        }
        const uint64_t cycles = cycles_now() - start;
        size_t arrivals = 0;
        for (Packet* packet : std::exchange(arrived_, {})) {
            for (; packet != nullptr; ++arrivals) std::exchange(packet, packet->next())->kill();
        }
        if (arrivals != count) throw std::runtime_error("packets were dropped");
        return cycles;
    }

    std::string path_;
    std::string loaded_;
    size_t count_ = 0;
    size_t batch_ = 0;
    Buffer content_;
    Reader rest_{{}};
    std::vector<Packet*> arrived_;
};

}  // namespace

Element* make_function_load(uintptr_t) {
    return new FunctionLoad;
}

}  // namespace egw::bench
