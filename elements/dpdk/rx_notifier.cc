#include "dpdk/rx_notifier.hh"

#include <rte_ethdev.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <mutex>

namespace egw::dpdk {
namespace {

constexpr long nap_nanoseconds = 1'000'000;  // between looks at a queue that cannot ring
constexpr unsigned short_naps = 200;  // and then each is twice as long, since a wake-up can cost 50 µs on a VM
constexpr long backstop_nanoseconds = 100'000'000;  // in case a ring is lost

std::mutex switching;  // a NIC's queues may share one interrupt mask

}  // namespace

RxNotifier::RxNotifier(Kind kind, uint16_t port, uint16_t queue, int socket)
    : kind_(kind),
      port_(port),
      queue_(queue),
      socket_(socket),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create") {
    if (kind_ == Kind::interrupt) {
        interrupts_ = host::Descriptor(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
        if (rte_eth_dev_rx_intr_ctl_q(port_, queue_, interrupts_.get(), RTE_INTR_EVENT_ADD, nullptr) != 0)
            kind_ = Kind::timer;
    }
    set_period(kind_ == Kind::timer ? nap_nanoseconds : backstop_nanoseconds);
}

// All timers count from the same instant, so one wake-up serves every queue of a thread.
void RxNotifier::set_period(long nanoseconds) {
    const itimerspec period{{0, nanoseconds}, {0, 1}};
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &period, nullptr);
}

RxNotifier::~RxNotifier() {
    if (kind_ == Kind::interrupt)
        rte_eth_dev_rx_intr_ctl_q(port_, queue_, interrupts_.get(), RTE_INTR_EVENT_DEL, nullptr);
}

const char* RxNotifier::kind_name() const {
    return kind_ == Kind::interrupt ? "interrupt" : kind_ == Kind::socket ? "socket" : "timer";
}

std::vector<int> RxNotifier::descriptors() const {
    if (kind_ == Kind::timer) return {timer_.get()};
    return {timer_.get(), kind_ == Kind::socket ? socket_ : interrupts_.get()};
}

void RxNotifier::arm() {
    if (kind_ != Kind::interrupt) return;
    const std::lock_guard held(switching);
    armed_ = rte_eth_dev_rx_intr_enable(port_, queue_) == 0;
}

void RxNotifier::disarm() {
    if (std::exchange(naps_, 0) == short_naps) set_period(nap_nanoseconds);
    if (!std::exchange(armed_, false)) return;
    const std::lock_guard held(switching);
    rte_eth_dev_rx_intr_disable(port_, queue_);
}

void RxNotifier::acknowledge(int descriptor) {
    if (descriptor == timer_.get()) {
        if (kind_ == Kind::timer && naps_ < short_naps && ++naps_ == short_naps) set_period(2 * nap_nanoseconds);
        uint64_t ticks = 0;
        if (read(descriptor, &ticks, sizeof ticks) < 0 || kind_ != Kind::socket) return;
        int error = 0;  // a link that went down leaves one, which keeps the socket readable until it is read
        socklen_t size = sizeof error;
        getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size);
    } else if (descriptor == interrupts_.get()) {
        rte_epoll_event event{};
        rte_epoll_wait(descriptor, &event, 1, 0);
    }
}

}  // namespace egw::dpdk
