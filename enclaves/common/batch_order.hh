// Lets workers serve calls side by side, and still do one step of each in the order in which the calls came.
#pragma once

#include <atomic>

#include "platform/platform.hh"

namespace egw {

class BatchOrder {
public:
    BatchOrder() = default;  // for a call that is in no order with others
    BatchOrder(std::atomic<uint64_t>& serving, uint64_t ticket) : serving_(&serving), ticket_(ticket) {}
    BatchOrder(const BatchOrder&) = delete;
    BatchOrder& operator=(const BatchOrder&) = delete;
    ~BatchOrder() { pass(); }

    bool in_order() const { return serving_ != nullptr; }

    // Until every earlier call has passed. The caller must hold no lock that those need.
    void wait() const {
        while (in_order() && serving_->load(std::memory_order_acquire) != ticket_) platform::spin();
    }

    void pass() {
        if (!in_order()) return;
        wait();
        serving_->store(ticket_ + 1, std::memory_order_release);
        serving_ = nullptr;
    }

private:
    std::atomic<uint64_t>* serving_ = nullptr;
    uint64_t ticket_ = 0;
};

}  // namespace egw
