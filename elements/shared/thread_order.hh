// Lets threads read one queue in turn and work on their batches side by side, while packets stay in order.
//
// A batch gets a ReadTicket as it is read, and leaves the router after the queue's earlier batches have. A batch
// that is to get ESP sequence numbers also takes a SendTicket, and from then on keeps the order of those instead.
// So ESP leaves in the order of its numbers, as a peer with a small replay window needs.
//
// A thread waits only for an earlier ticket, and for no ReadTicket while it has a SendTicket. So no two threads
// wait for each other.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "wire/sa.hh"

namespace egw {

// Of one queue, socket or device.
struct alignas(64) ReadOrder {
    // Threads accept sequence numbers out of order. All their batches together leave a quarter of the replay window
    // for the network's own reordering.
    static constexpr size_t most_packets(unsigned threads) {
        return std::min<size_t>(limits::batch, SaParameters().window * 3 / 4 / threads);
    }

    std::mutex reading;
    uint64_t issued = 0;                           // guarded by that
    alignas(64) std::atomic<bool> backlog{false};  // the last read left packets waiting
    alignas(64) std::atomic<uint64_t> finished{0};
    std::atomic<uint64_t> numbered{UINT64_MAX};  // the last ticket to take a SendTicket, and at which element
};

// Of one enclave. Each counts the tickets that have come so far.
struct SendOrder {
    alignas(64) std::atomic<uint64_t> issued{0};
    alignas(64) std::atomic<uint64_t> numbered{0};
    alignas(64) std::atomic<uint64_t> sent{0};
};

class SendTicket;

// It is its thread's current one for as long as it lasts.
class ReadTicket {
public:
    // With the order's lock held. Batches with the same `queue` are sent on the same queue of a port.
    ReadTicket(ReadOrder& order, size_t packets, unsigned queue);
    ReadTicket(const ReadTicket&) = delete;
    ReadTicket& operator=(const ReadTicket&) = delete;
    ~ReadTicket();

    static ReadTicket* current();

    // For each element through which packets leave the router, or that has state. Returns the queue to send on.
    static unsigned wait_to_send(unsigned usual_queue = 0);

    void wait_for_earlier() const;

private:
    friend class SendTicket;

    ReadOrder& order_;
    const uint64_t number_;
    const size_t packets_;
    const unsigned queue_;
    bool has_numbered_ = false;
    SendTicket* sending_ = nullptr;
};

class SendTicket {
public:
    // Waits until earlier batches have their sequence numbers. `element` tells the ESP elements of a graph apart.
    SendTicket(ReadTicket& batch, SendOrder& order, uint16_t element, size_t packets, unsigned queue);
    SendTicket(const SendTicket&) = delete;
    SendTicket& operator=(const SendTicket&) = delete;
    ~SendTicket() { finish(); }

    // The enclave adds one to it once this batch has its numbers, before the encryption.
    void* numbered() const { return &order_.numbered; }

    // Waits until earlier batches have been sent. What the thread pushes from then until `finish` keeps that order.
    void wait_to_send();
    void finish();

private:
    friend class ReadTicket;

    ReadTicket& batch_;
    SendOrder& order_;
    const unsigned queue_;
    uint64_t number_ = 0;
    bool finished_ = false;
};

}  // namespace egw
