// One thread's packets that are with exitless workers, oldest first. They go on through the graph in that order, on
// that thread, and before the task that brought them ends. So no hot-swap, handler or stop ever meets one.
#pragma once

#include <list>

#include "passage.hh"

namespace egw {

class Backlog {
public:
    class Owner {
    public:
        // Waits for the workers, and pushes the results.
        virtual void collect(Passage& passage) = 0;

    protected:
        ~Owner() = default;
    };

    // While a Turn lasts, packets may stay with the workers, and the thread go on to fetch more. The outermost one
    // sees them all through as it ends.
    class Turn {
    public:
        Turn() : backlog_(of_this_thread()), outermost_(!std::exchange(backlog_.in_turn_, true)) {}
        Turn(const Turn&) = delete;
        Turn& operator=(const Turn&) = delete;
        ~Turn() {
            if (!outermost_) return;
            while (!backlog_.waiting_.empty()) backlog_.collect_oldest();
            backlog_.in_turn_ = false;
        }

        // Takes some of the linked packets, and moves `rest` past them. The caller submits the passage.
        Passage& add(Owner& owner, const host::Crew& crew, Packet*& rest, size_t most, bool fragmenting = false) {
            std::list<Entry>& spare = backlog_.spare_;
            if (spare.empty()) spare.emplace_front();
            Entry& entry = spare.front();
            backlog_.waiting_.splice(backlog_.waiting_.end(), spare, spare.begin());
            entry.owner = &owner;
            entry.crew = &crew;
            rest = entry.passage.take(rest, most, fragmenting);
            backlog_.packets_ += entry.passage.count;
            return entry.passage;
        }

        // Sends on what is ready, and waits only if too much is not. True if any packets are left.
        bool catch_up() {
            std::list<Entry>& waiting = backlog_.waiting_;
            while (outermost_ && !waiting.empty() &&
                   (backlog_.packets_ > limits::backlog ||
                    waiting.front().crew->finished(waiting.front().passage.ticket)))
                backlog_.collect_oldest();
            return !waiting.empty();
        }

    private:
        Backlog& backlog_;
        bool outermost_;
    };

private:
    struct Entry {
        Passage passage;
        Owner* owner;
        const host::Crew* crew;
    };

    static Backlog& of_this_thread() {
        static thread_local Backlog backlog;
        return backlog;
    }

    // What the owner pushes may come back to `add`.
    void collect_oldest() {
        Entry& entry = waiting_.front();
        entry.owner->collect(entry.passage);
        packets_ -= entry.passage.count;
        spare_.splice(spare_.begin(), waiting_, waiting_.begin());
    }

    std::list<Entry> waiting_;
    std::list<Entry> spare_;
    size_t packets_ = 0;
    bool in_turn_ = false;
};

}  // namespace egw
