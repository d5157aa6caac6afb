// What EnclaveESPEncap and EnclaveESPDecap share: a batch in, one ECall, batches out.
#pragma once

#include "drop_reasons.hh"
#include "enclaveesp.hh"

namespace egw {

class ESPElement : public BatchElement {
public:
    const char* processing() const override { return PUSH; }

    void push(int port, Packet* packet) override { push_batch(port, PacketBatch::make_from_packet(packet)); }
    void push_batch(int port, PacketBatch* batch) override;
    void take_state(Element* old, ErrorHandler* errh) override;
    void add_handlers() override;

protected:
    explicit ESPElement(Operation operation) : operation_(operation) { in_batch_mode = BATCH_MODE_YES; }

    // Sees each reject first, and may add to the errors for output 2. True if it was no reject after all.
    virtual bool handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& errors) = 0;

    EnclaveESP* esp_ = nullptr;

private:
    Packet* serve(Packet* first);
    DropCounts drop_counts() const;

    Operation operation_;
    std::atomic<uint64_t> verdicts_[verdict_count] = {};
    std::atomic<uint64_t> ecalls_{0};
};

}  // namespace egw
