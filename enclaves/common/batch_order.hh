// Lets workers serve calls side by side, and still do one step of each in the order in which the calls came.
#pragma once

#include <atomic>

#include "common/host_memory.hh"

namespace egw {

class BatchOrder {
public:
    BatchOrder() = default;  // for a call that is in no order with others
    BatchOrder(std::atomic<uint64_t>& serving, uint64_t ticket) : serving_(&serving), ticket_(ticket) {}

    // For a call that the host has put in order, and that only tells it when it has passed. The word is null, or
    // has passed is_host_word.
    explicit BatchOrder(void* host_word) : host_word_(host_word) {}

    BatchOrder(const BatchOrder&) = delete;
    BatchOrder& operator=(const BatchOrder&) = delete;
    ~BatchOrder() { pass(); }

    bool in_order() const { return serving_ != nullptr || host_word_ != nullptr; }

    // Until every earlier call has passed. The caller must hold no lock that those need.
    void wait() const {
        while (serving_ != nullptr && serving_->load(std::memory_order_acquire) != ticket_) platform::spin();
    }

    void pass() {
        wait();
        if (serving_ != nullptr) serving_->store(ticket_ + 1, std::memory_order_release);
        if (host_word_ != nullptr) write_host_word(host_word_, read_host_word(host_word_) + 1);
        serving_ = nullptr;
        host_word_ = nullptr;
    }

private:
    std::atomic<uint64_t>* serving_ = nullptr;
    uint64_t ticket_ = 0;
    void* host_word_ = nullptr;
};

}  // namespace egw
