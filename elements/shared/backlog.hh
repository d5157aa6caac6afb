// One thread's packets that are with exitless workers, oldest first. They go on through the graph in that order, on
// that thread, and before the task that brought them ends. So no hot-swap, handler or stop ever meets one.
#pragma once

#include <list>

#include "shared/enclave_batch.hh"

namespace egw {

class Backlog {
public:
    class Owner {
    public:
        // Waits for the workers, and pushes the results.
        virtual void collect(EnclaveBatch& enclave_batch) = 0;

    protected:
        ~Owner() = default;
    };

    // While a Scope lasts, packets may stay with the workers, and the thread go on to fetch more. The outermost one
    // sees them all through as it ends.
    class Scope {
    public:
        Scope() : backlog_(of_this_thread()), outermost_(!std::exchange(backlog_.in_scope_, true)) {}
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;
        ~Scope() {
            if (!outermost_) return;
            while (!backlog_.waiting_.empty()) backlog_.collect_oldest();
            backlog_.in_scope_ = false;
        }

        // Takes some of the linked packets, and moves `rest` past them. The caller submits the batch.
        EnclaveBatch& add(Owner& owner, const host::WorkerPool& worker_pool, Packet*& rest, size_t most,
                          bool fragmenting = false) {
            std::list<Entry>& spare = backlog_.spare_;
            if (spare.empty()) spare.emplace_front();
            Entry& entry = spare.front();
            backlog_.waiting_.splice(backlog_.waiting_.end(), spare, spare.begin());
            entry.owner = &owner;
            entry.worker_pool = &worker_pool;
            rest = entry.enclave_batch.take(rest, most, fragmenting);
            backlog_.packets_ += entry.enclave_batch.count;
            return entry.enclave_batch;
        }

        // Sends on what is ready, and waits only if too much is not. True if any packets are left.
        bool collect_ready() {
            std::list<Entry>& waiting = backlog_.waiting_;
            while (outermost_ && !waiting.empty() &&
                   (backlog_.packets_ > limits::backlog ||
                    waiting.front().worker_pool->finished(waiting.front().enclave_batch.pending_call)))
                backlog_.collect_oldest();
            return !waiting.empty();
        }

    private:
        Backlog& backlog_;
        bool outermost_;
    };

private:
    struct Entry {
        EnclaveBatch enclave_batch;
        Owner* owner;
        const host::WorkerPool* worker_pool;
    };

    static Backlog& of_this_thread() {
        static thread_local Backlog backlog;
        return backlog;
    }

    // What the owner pushes may come back to `add`.
    void collect_oldest() {
        Entry& entry = waiting_.front();
        entry.owner->collect(entry.enclave_batch);
        packets_ -= entry.enclave_batch.count;
        spare_.splice(spare_.begin(), waiting_, waiting_.begin());
    }

    std::list<Entry> waiting_;
    std::list<Entry> spare_;
    size_t packets_ = 0;
    bool in_scope_ = false;
};

}  // namespace egw
