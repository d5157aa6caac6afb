#include "driver/event_loop.hh"

#include <sys/signalfd.h>

#include <chrono>
#include <csignal>

namespace miniclick {
namespace {

// While tasks are busy, descriptors are polled by the clock. A count of turns would not do: a turn takes
// from ten nanoseconds, for an empty queue, to a hundred microseconds, for a batch through the kernel.
constexpr std::chrono::microseconds poll_interval{100};
constexpr unsigned turns_between_clock_readings = 16;

void run_tasks_for_a_while(Router& router) {
    const auto deadline = std::chrono::steady_clock::now() + poll_interval;
    do {
        router.run_tasks(turns_between_clock_readings);
    } while (router.busy() && !router.stopping() && std::chrono::steady_clock::now() < deadline);
}

}  // namespace

Descriptor catch_stop_signals() {
    signal(SIGPIPE, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    return {signalfd(-1, &signals, SFD_CLOEXEC), "signalfd"};
}

void run_event_loop(Driver& driver, ControlServer& server, const Descriptor& stop_signals) {
    std::vector<pollfd> descriptors;
    while (true) {
        Router& router = driver.router();
        run_tasks_for_a_while(router);
        if (router.stopping()) return;

        descriptors.clear();
        for (const Router::Selection& selection : router.selections()) {
            descriptors.push_back({selection.descriptor, POLLIN, 0});
        }
        const size_t selections = descriptors.size();
        descriptors.push_back({stop_signals.get(), POLLIN, 0});
        server.watch(descriptors);

        const int ready = poll(descriptors.data(), descriptors.size(), router.busy() ? 0 : -1);
        if (ready < 0 && errno != EINTR) throw_errno("poll");
        if (ready <= 0) continue;
        if (descriptors[selections].revents != 0) return;

        for (size_t i = 0; i < selections; ++i) {
            if (descriptors[i].revents == 0) continue;
            router.selections()[i].element->selected(descriptors[i].fd, Element::SELECT_READ);
        }
        // Last, since a client may replace the router.
        server.serve(std::span(descriptors).subspan(selections + 1));
    }
}

}  // namespace miniclick
