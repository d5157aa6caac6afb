// What EnclaveESPEncap and EnclaveESPDecap share: a batch in, through the enclave, batches out.
#pragma once

#include "dpdk/frameelement.hh"
#include "esp/enclaveesp.hh"
#include "shared/backlog.hh"
#include "shared/drop_reasons.hh"

namespace egw {

class ESPElement : public FrameElement, private Backlog::Owner {
public:
    void push_batch(int port, PacketBatch* batch) override;
    bool push_frames(FrameBatch& batch) override;
    void take_state(Element* old, ErrorHandler* errh) override;
    void add_handlers() override;

protected:
    explicit ESPElement(Operation operation) : operation_(operation) {}

    // Sees each reject first, and may add to the errors for output 2. True if it was no reject after all.
    virtual bool handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& errors) = 0;

    static constexpr int first_interface_output = 3;

    EnclaveESP* esp_ = nullptr;
    uint32_t interface_id_ = 0;                  // of the route-based tunnel that plaintext is for
    std::map<uint32_t, int> interface_outputs_;  // by interface ID

private:
    // One for each thread, on cache lines of its own.
    struct alignas(64) Counts {
        std::atomic<uint64_t> ecalls{0};
        std::atomic<uint64_t> verdicts[verdict_count] = {};
    };

    struct Outputs {
        std::array<BatchBuilder, first_interface_output> fixed;
        std::map<int, BatchBuilder> of_interfaces;
    };

    void submit(Packet* first, host::EspEnclave& enclave);
    void collect(EnclaveBatch& enclave_batch) override;
    void process(std::span<Slot> slots, Outcome* outcomes, std::optional<SendTicket>& ticket);
    void take_note(std::span<const Outcome> outcomes, const std::vector<SaEvent>& events);
    void push_results(EnclaveBatch& enclave_batch, std::optional<SendTicket>& ticket);
    BatchBuilder& output_for(const Outcome& outcome, Outputs& outputs) const;
    bool route_result(Packet* arrival, WritablePacket* result, const Outcome& outcome, Outputs& outputs);

    Counts& own_counts() { return counts_[click_current_cpu_id()]; }
    uint64_t total(Verdict verdict) const;
    uint64_t ecalls() const;
    DropCounts drop_counts() const;

    static inline std::atomic<uint16_t> last_number{0};

    Operation operation_;
    const uint16_t number_ = ++last_number;  // for its SendTickets
    std::vector<Counts> counts_ = std::vector<Counts>(click_max_cpu_ids());
};

}  // namespace egw
