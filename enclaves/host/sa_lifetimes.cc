#include "host/sa_lifetimes.hh"

#include <sys/timerfd.h>

namespace egw::host {

SaLifetimes::SaLifetimes()
    : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create") {}

void SaLifetimes::set(uint32_t child, std::chrono::milliseconds left) {
    forget(child);
    const auto entry = by_time_.emplace(ends_[child] = Clock::now() + left, child).first;
    if (entry == by_time_.begin()) arm();
}

void SaLifetimes::forget(uint32_t child) {
    if (const auto end = ends_.extract(child)) by_time_.erase({end.mapped(), child});
}

std::vector<uint32_t> SaLifetimes::take_expired(size_t most) {
    std::vector<uint32_t> expired;
    while (expired.size() < most && !by_time_.empty() && by_time_.begin()->first <= Clock::now())
        forget(expired.emplace_back(by_time_.begin()->second));
    arm();
    return expired;
}

// Setting the timer also takes back an expiry that has not been read.
void SaLifetimes::arm() {
    itimerspec when{};
    if (!by_time_.empty()) {
        const int64_t nanoseconds = std::chrono::nanoseconds(by_time_.begin()->first.time_since_epoch()).count();
        when.it_value = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    }
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

}  // namespace egw::host
