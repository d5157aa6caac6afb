#include "host/unanswered_sas.hh"

#include <sys/timerfd.h>
#include <unistd.h>

namespace egw::host {
namespace {

constexpr long tick_nanoseconds = 100'000'000;
constexpr uint32_t most_ticks = 5;

}  // namespace

UnansweredSas::UnansweredSas()
    : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create") {}

// Threads may overwrite each other's entries. That only moves a liveness check, or adds one.
void UnansweredSas::note(std::span<const Outcome> outcomes) {
    uint32_t received = 0;
    uint32_t sent = 0;
    for (const Outcome& outcome : outcomes) {
        if (outcome.received_by != 0 && outcome.received_by != received) {
            received = outcome.received_by;
            std::atomic<uint64_t>& slot = slot_of(received);
            if (slot.load(std::memory_order_relaxed) >> 32 == received) slot.store(0, std::memory_order_relaxed);
        }
        if (outcome.sent_by != 0 && outcome.sent_by != sent) {
            sent = outcome.sent_by;
            std::atomic<uint64_t>& slot = slot_of(sent);
            if (slot.load(std::memory_order_relaxed) != 0) continue;
            slot.store(uint64_t{sent} << 32);
            start_timer();
        }
    }
}

void UnansweredSas::start_timer() {
    if (ticking_.load() || ticking_.exchange(true)) return;
    const itimerspec once{{}, {0, tick_nanoseconds}};
    timerfd_settime(timer_.get(), 0, &once, nullptr);
}

std::vector<uint32_t> UnansweredSas::take_due() {
    std::vector<uint32_t> due;
    if (uint64_t ticks = 0; read(timer_.get(), &ticks, sizeof ticks) < 0) return due;
    ticking_ = false;
    for (std::atomic<uint64_t>& slot : slots_) {
        uint64_t entry = slot.load();
        if (entry == 0) continue;
        const bool last = static_cast<uint32_t>(entry) + 1 >= most_ticks;
        if (slot.compare_exchange_strong(entry, last ? 0 : entry + 1) && last) due.push_back(entry >> 32);
        if (!last) start_timer();
    }
    return due;
}

}  // namespace egw::host
