// What the elements on the kernel's descriptors share: waiting or polling, and pushing what arrives in batches.
#pragma once

#include <vector>

#include "kernel/handover.hh"
#include "shared/backlog.hh"
#include "shared/reader_tasks.hh"
#include "shared/thread_order.hh"

namespace egw {

class KernelElement;

// Makes a packet for each call of `allocate`, and pushes them all from output 0.
class Arrivals {
public:
    explicit Arrivals(KernelElement& element, Backlog::Scope* scope = nullptr) : element_(element), scope_(scope) {}
    Arrivals(const Arrivals&) = delete;
    Arrivals& operator=(const Arrivals&) = delete;

    void push();
    size_t total() const { return total_; }
    size_t bytes() const { return bytes_; }  // of those that have not been pushed

    // The packet of the call before must have been written.
    const kernel::Allocate allocate = [this](size_t size) { return make_packet(size); };

private:
    MutableBytes make_packet(size_t size);

    KernelElement& element_;
    Backlog::Scope* scope_;  // with one, a full batch goes on at once
    BatchBuilder packets_;
    size_t count_ = 0;
    size_t bytes_ = 0;
    size_t total_ = 0;
};

class KernelElement : public PushElement {
public:
    const char* port_count() const override { return "1-2/1"; }

    bool run_task(Task* task) override;
    void selected(int descriptor, int mask) override;
    void push_batch(int port, PacketBatch* batch) final;

    // Gives the old router a copy of those that it must see too, while this one takes over.
    void share_arrivals(const Packet* first);

protected:
    struct Source {
        int descriptor;
        kernel::Handover* handover;
    };

    // For `initialize`.
    void watch(std::vector<Source> sources);
    void add_handover_handlers();

    virtual void write(PacketBatch* batch) = 0;
    virtual bool is_for_both_routers(Bytes /*packet*/) const { return false; }

    // Reads some of what is waiting at the descriptor with that index. Returns false once nothing more is.
    virtual bool read(size_t index, const kernel::Allocate& allocate) = 0;

    bool poll_ = false;
    ReaderTasks tasks_;

private:
    void listen();
    void read_link(const Source& source);
    kernel::Handover* link_to_old_router() const;
    bool read_some(size_t index);
    bool read_shared(size_t index, unsigned reader);

    std::vector<Source> sources_;
    std::deque<ReadOrder> orders_;  // by index
    bool listening_ = false;
};

}  // namespace egw
