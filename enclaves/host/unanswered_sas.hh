// Finds the Child SAs that have sent for a while and received nothing, so that the agent checks their peers'
// liveness (RFC 7296 2.4). It costs nothing while no packet is sent.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "host/descriptor.hh"
#include "wire/batch.hh"

namespace egw::host {

class UnansweredSas {
public:
    UnansweredSas();

    void note(std::span<const Outcome> outcomes);  // from any thread

    // Readable when `take_due` is to be called. Each SA that it gives is watched anew from its next packet.
    int descriptor() const { return timer_.get(); }
    std::vector<uint32_t> take_due();

private:
    static constexpr size_t slot_bits = 12;

    // Each is 0, or has an SA in its upper half and the number of ticks that it has waited in its lower. An SA
    // whose slot is taken tries again with its next packet.
    std::atomic<uint64_t>& slot_of(uint32_t child) { return slots_[child * 0x9e3779b9U >> (32 - slot_bits)]; }
    void start_timer();

    Descriptor timer_;
    std::atomic<bool> ticking_{false};
    std::array<std::atomic<uint64_t>, size_t{1} << slot_bits> slots_{};
};

}  // namespace egw::host
