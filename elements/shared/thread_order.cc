#include "shared/thread_order.hh"

#include <thread>

namespace egw {
namespace {

thread_local ReadTicket* current_ticket = nullptr;

// Most waits are shorter than a system call. In a longer one, the other thread may be waiting for this core.
template <typename Condition>
void wait_until(Condition holds) {
    constexpr unsigned spins = 512;
    for (unsigned tries = 0; !holds(); ++tries) tries < spins ? __builtin_ia32_pause() : std::this_thread::yield();
}

}  // namespace

ReadTicket::ReadTicket(ReadOrder& order, size_t packets, unsigned queue)
    : order_(order), number_(order.issued++), packets_(packets), queue_(queue) {
    current_ticket = this;
}

ReadTicket::~ReadTicket() {
    wait_for_earlier();
    order_.finished.store(number_ + 1, std::memory_order_release);
    current_ticket = nullptr;
}

ReadTicket* ReadTicket::current() {
    return current_ticket;
}

unsigned ReadTicket::wait_to_send(unsigned usual_queue) {
    const ReadTicket* ticket = current_ticket;
    if (ticket == nullptr) return usual_queue;
    if (ticket->sending_ != nullptr) return ticket->sending_->queue_;
    ticket->wait_for_earlier();
    return ticket->queue_;
}

void ReadTicket::wait_for_earlier() const {
    wait_until([&] { return order_.finished.load(std::memory_order_acquire) == number_; });
}

// A batch need not wait for the one before it to finish, if this is the first ESP element of both, and all of that
// one has been here.
SendTicket::SendTicket(ReadTicket& batch, SendOrder& order, uint16_t element, size_t packets, unsigned queue)
    : batch_(batch), order_(order), queue_(queue) {
    if (batch.sending_ != nullptr) batch.sending_->finish();  // a chain has brought its packets back
    ReadOrder& read = batch.order_;
    const bool first = !std::exchange(batch.has_numbered_, true);
    const auto mark = [&](uint64_t ticket) { return ticket << 16 | element; };
    wait_until([&] {
        return read.finished.load(std::memory_order_acquire) == batch.number_ ||
               (first && read.numbered.load(std::memory_order_acquire) == mark(batch.number_ - 1));
    });
    number_ = order.issued.fetch_add(1);
    if (first && packets == batch.packets_) read.numbered.store(mark(batch.number_), std::memory_order_release);
    wait_until([&] { return order.numbered.load(std::memory_order_acquire) == number_; });
}

void SendTicket::wait_to_send() {
    uint64_t unchanged = number_;  // if the call failed
    order_.numbered.compare_exchange_strong(unchanged, number_ + 1);
    wait_until([&] { return order_.sent.load(std::memory_order_acquire) == number_; });
    batch_.sending_ = this;
}

void SendTicket::finish() {
    if (std::exchange(finished_, true)) return;
    wait_to_send();
    batch_.sending_ = nullptr;
    order_.sent.store(number_ + 1, std::memory_order_release);
}

}  // namespace egw
