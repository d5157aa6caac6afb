// Descriptors that become readable when a receive queue has frames, so that its thread can sleep.
#pragma once

#include <cstdint>
#include <vector>

#include "host/descriptor.hh"

namespace egw::dpdk {

class RxNotifier {
public:
    enum class Kind { interrupt, socket, timer };

    // Asks for `kind`, and settles for a timer. `socket` is the queue's, for Kind::socket.
    RxNotifier(Kind kind, uint16_t port, uint16_t queue, int socket);
    RxNotifier(const RxNotifier&) = delete;
    RxNotifier& operator=(const RxNotifier&) = delete;
    ~RxNotifier();

    const char* kind_name() const;
    std::vector<int> descriptors() const;

    // Before the last look at the queue ahead of sleeping, and on the way back to work.
    void arm();
    void disarm();

    // When a descriptor is readable. It does nothing for one that is not this notifier's.
    void acknowledge(int descriptor);

private:
    void set_period(long nanoseconds);

    Kind kind_;
    uint16_t port_;
    uint16_t queue_;
    int socket_;
    bool armed_ = false;
    unsigned naps_ = 0;  // since a frame last woke it
    host::Descriptor interrupts_;
    host::Descriptor timer_;
};

}  // namespace egw::dpdk
