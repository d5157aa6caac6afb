// A reading element's tasks: its own, and with THREADS one more on each further thread. Those sleep until a read
// has left packets waiting.
#pragma once

#include <atomic>
#include <deque>

#include "shared/background_swap.hh"

namespace egw {

class ReaderTasks {
public:
    static auto threads_arg() {
        return text_arg([](std::string_view text) {
            const uint64_t threads = host::parse_number(text, 1, limits::workers);
            if (threads > click_max_cpu_ids()) {
                throw std::invalid_argument("expected at most " + std::to_string(click_max_cpu_ids()) +
                                            ", the number of threads that the router has");
            }
            return threads;
        });
    }

    // Throws std::runtime_error.
    void initialize(Element& element, bool polling) {
        if (threads > 1) refuse_cached_lookups(*element.router());
        for (unsigned number = 0; number < threads; ++number) {
            Reader& reader = readers_.emplace_back(element);
            reader.task.initialize(&element, false);
            if (number != 0) reader.task.move_thread(static_cast<int>(number));
            if (number == 0 || polling) wake(reader);
        }
    }

    // The element's own task has the number 0.
    unsigned number_of(const Task* task) const {
        unsigned number = 0;
        while (&readers_[number].task != task) ++number;
        return number;
    }
    Task& own() { return readers_.front().task; }

    bool awake(unsigned number) const { return readers_[number].awake.load(std::memory_order_relaxed); }
    bool others_awake() const { return first_other(true) != threads; }
    void wake_another() {
        if (const unsigned number = first_other(false); number != threads) wake(readers_[number]);
    }
    void let_sleep(unsigned number) { readers_[number].awake = false; }

    // For the handler `by_thread`. Only the task's own thread counts.
    void count(unsigned number, size_t packets) {
        std::atomic<uint64_t>& counter = readers_[number].packets;
        counter.store(counter.load(std::memory_order_relaxed) + packets, std::memory_order_relaxed);
    }
    std::string counts() const {
        std::string list;
        for (const Reader& reader : readers_)
            list.append(list.empty() ? "[" : ",").append(std::to_string(reader.packets));
        return list.append("]");
    }

    unsigned threads = 1;

private:
    struct Reader {
        explicit Reader(Element& element) : task(&element) {}

        alignas(64) SourceTask task;
        std::atomic<uint64_t> packets{0};
        alignas(64) std::atomic<bool> awake{false};
    };

    // These keep their last result with no lock, so threads that share one would send packets the wrong way.
    static void refuse_cached_lookups(Router& router) {
        for (int i = 0; i < router.nelements(); ++i) {
            const Element& one = *router.element(i);
            const std::string name = one.class_name();
            if (name == "StaticIPLookup" || name == "LinearIPLookup" || name == "SortedIPLookup") {
                throw std::runtime_error("THREADS: threads cannot share the " + name + " `" + one.name().c_str() +
                                         "`; use FastIPLookup");
            }
        }
    }

    static void wake(Reader& reader) {
        if (!reader.awake.exchange(true)) reader.task.reschedule();
    }

    unsigned first_other(bool is_awake) const {
        unsigned number = 1;
        while (number < threads && awake(number) != is_awake) ++number;
        return number;
    }

    std::deque<Reader> readers_;
};

}  // namespace egw
