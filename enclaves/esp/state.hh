// All that EnclaveESP holds.
#pragma once

#include "common/ring_service.hh"
#include "esp/sa_installer.hh"
#include "esp/worker.hh"

namespace egw::esp {

// Lock order: `control`, then workers in order, then a BatchOrder, then one SA.
struct State {
    SaSource* source_in_use() const {
        for (const auto& source : sources) {
            if (source->in_use()) return source.get();
        }
        return nullptr;
    }

    FairSpinLock control;  // held by every call that is not a worker's
    std::atomic<uint32_t> worker_count{0};
    std::unique_ptr<Worker> workers[limits::workers];
    SaDatabase database;
    RingService ring_service;
    channel::Responder local_ike{Role::esp, Role::ike};
    std::unique_ptr<SaInstaller> installer;  // these two from the start on
    std::vector<std::unique_ptr<SaSource>> sources;
};

// For as long as one lasts, no packet is on its way through the database.
class WorkersPaused {
public:
    explicit WorkersPaused(State& state) : state_(state) {
        for (uint32_t i = 0; i < state_.worker_count; ++i) state_.workers[i]->lock.lock();
    }
    ~WorkersPaused() {
        for (uint32_t i = 0; i < state_.worker_count; ++i) state_.workers[i]->lock.unlock();
    }

private:
    State& state_;
};

}  // namespace egw::esp
