// Lowers an outbound SA's path MTU when the path asks, and tries the full size again later (RFC 4301 8.2).
#pragma once

#include <chrono>
#include <map>

#include "host/esp_enclave.hh"

namespace egw::host {

struct PathMtuNotice {
    SaId sa;
    uint32_t mtu;
};

// Reads an error that quotes one of our ESP packets, bare or in UDP.
std::optional<PathMtuNotice> read_too_big(Bytes packet);

class PathMtus {
public:
    using Clock = std::chrono::steady_clock;

    explicit PathMtus(EspEnclave& enclave) : enclave_(enclave) {}

    // False if there is no such SA. An ICMP error never raises an MTU.
    bool lower(const SaId& id, uint32_t mtu, Clock::duration lifetime);

    // Cheap enough for every batch: it reads the clock only while an MTU is lowered.
    void restore_aged() {
        const Clock::time_point due = next_due_.load(std::memory_order_relaxed);
        if (due != Clock::time_point::max() && due <= Clock::now()) restore_due();
    }

private:
    void restore_due();

    EspEnclave& enclave_;
    std::map<SaId, Clock::time_point> due_;
    std::atomic<Clock::time_point> next_due_{Clock::time_point::max()};
    std::mutex mutex_;
};

}  // namespace egw::host
