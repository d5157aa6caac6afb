#include "functions/enclaveids.hh"

#include <sys/timerfd.h>

#include "host/refusal.hh"

namespace egw {
namespace {

using namespace std::chrono_literals;

constexpr size_t most_deferred = 1024;
constexpr auto retry_interval = 20ms;  // the enclave says when a packet has waited long enough

}  // namespace

int EnclaveIDS::initialize(ErrorHandler* errh) {
    if (FunctionElement::initialize(errh) < 0) return -1;
    return reporting_to(errh, [&] {
        timer_ = host::Descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create");
    });
}

bool EnclaveIDS::run_task(Task* task) {
    add_select(timer_.get(), SELECT_READ);
    return FunctionElement::run_task(task);
}

EnclaveIDS::~EnclaveIDS() {
    for (Packet* packet : deferred_) packet->kill();
}

void EnclaveIDS::offer_again_after(std::chrono::nanoseconds delay) {
    const itimerspec once{{}, {0, delay.count()}};
    timerfd_settime(timer_.get(), 0, &once, nullptr);
}

// A key may have come between the enclave's verdict and now.
bool EnclaveIDS::defer(Packet* packet) {
    const std::lock_guard held(deferring_);
    if (deferred_.size() == most_deferred) return false;
    if (deferred_.empty()) offer_again_after(keys_came_ ? 1ns : retry_interval);
    deferred_.push_back(packet);
    return true;
}

void EnclaveIDS::selected(int /*descriptor*/, int /*mask*/) {
    uint64_t expirations = 0;
    if (read(timer_.get(), &expirations, sizeof expirations) < 0) return;
    std::unique_lock held(deferring_);
    keys_came_ = false;
    const std::vector<Packet*> packets = std::exchange(deferred_, {});
    held.unlock();
    if (packets.empty()) return;
    BatchBuilder again;
    for (Packet* packet : packets) again.append(packet);
    push_batch(0, PacketBatch::make_from_simple_list(again.release(), packets.back(), packets.size()));
}

void EnclaveIDS::add_handlers() {
    FunctionElement::add_handlers();
    add_writer(this, "key_log", [](EnclaveIDS& self, std::string_view lines) {
        try {
            self.live().add_keys(text_bytes(lines));
        } catch (const host::Refusal& refusal) {
            if (refusal.status != Status::bad_message) throw;
            throw std::invalid_argument("expected a label, a client's random number and a secret on each line");
        }
        self.shared().has_key_log = true;
        const std::lock_guard held(self.deferring_);
        self.keys_came_ = true;
        self.offer_again_after(1ns);
    });
}

}  // namespace egw
