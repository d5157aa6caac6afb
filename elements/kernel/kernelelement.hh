// What the elements on the kernel's descriptors share: waiting or polling, and pushing what arrives in batches.
#pragma once

#include <vector>

#include "kernel/offload.hh"
#include "shared/background_swap.hh"
#include "shared/backlog.hh"

namespace egw {

// Makes a packet for each call of `allocate`, and pushes them all from output 0.
class Arrivals {
public:
    explicit Arrivals(BatchElement& element, Backlog::Scope* scope = nullptr) : element_(element), scope_(scope) {}
    Arrivals(const Arrivals&) = delete;
    Arrivals& operator=(const Arrivals&) = delete;

    void push();
    size_t total() const { return total_; }

    // The packet of the call before must have been written.
    const kernel::Allocate allocate = [this](size_t size) { return make_packet(size); };

private:
    MutableBytes make_packet(size_t size);

    BatchElement& element_;
    Backlog::Scope* scope_;  // with one, a full batch goes on at once
    WritablePacket* packets_[limits::batch];
    size_t count_ = 0;
    size_t bytes_ = 0;
    size_t total_ = 0;
};

class KernelElement : public PushElement {
public:
    const char* port_count() const override { return PORTS_1_1; }

    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;

protected:
    // For `initialize`.
    void watch(std::vector<int> descriptors);

    // Reads some of what is waiting at the descriptor with that index. Returns false once nothing more is.
    virtual bool read(size_t index, const kernel::Allocate& allocate) = 0;

    bool poll_ = false;

private:
    bool read_some(size_t index);

    std::vector<int> descriptors_;
    SourceTask task_{this};
};

}  // namespace egw
