// The library's one lock, and how a thread waits for the tunnel.
//
// A thread of the program that waits also reads the link, so a packet reaches it with no other thread's help. The
// library's own thread runs lwIP's timers, and takes over the link within a millisecond when the program is busy.
#pragma once

#include <poll.h>
#include <signal.h>

#include <chrono>
#include <functional>

#include "preload/descriptors.hh"

namespace egw::preload {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

constexpr Deadline never = Deadline::max();

template <typename Duration>
Deadline after(Duration duration) {
    return duration < std::chrono::hours(24 * 365) ? Clock::now() + duration : never;
}

Deadline deadline_of(const timespec* timeout);  // null is never
Clock::duration time_until(Deadline deadline);

// One for each thread.
struct Waiter {
    void wake();

    Reserved event;
    bool sleeping = false;
    bool woken = false;
    bool reads_link = false;
};

// Holds the lock. Signals are blocked meanwhile, since a handler may use a socket, or leave by longjmp.
class Locked {
public:
    Locked();
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    ~Locked();

    static const std::shared_ptr<Waiter>& waiter();

    // Runs a call of the kernel's that waits, without the lock. The call is to take signals by the mask it is
    // given. With `mask` null, that is the thread's own.
    CallResult unlocked(const std::function<long(const sigset_t*)>& call, const sigset_t* mask = nullptr) const;

    // Waits until the waiter is woken, the link or one of `others` is ready, or the deadline. It sets the `revents`
    // of `others`, and returns 0 or an error such as -EINTR.
    CallResult sleep(Deadline deadline, std::vector<pollfd>& others, const sigset_t* mask = nullptr) const;
    CallResult sleep(Deadline deadline) const;

    // Whether the kernel would go on with a call that a signal has interrupted. Nothing tells which signal it was,
    // so every handler that this thread can run must have SA_RESTART.
    bool restarts() const;

private:
    sigset_t mask_{};
};

// From the first call on, the process asks for the tunnel. So a server's first process, which only binds sockets
// and forks, leaves the tunnel to its worker.
void use_tunnel();

// A thread of the program calls the first before it waits, and the second when it has found the link readable.
void send_now();
void read_link();

// After the program has given lwIP something to send.
void send_soon(size_t size);

// Waits until the process has its address. Returns 0 or an error.
CallResult await_address(const Locked& locked);

void wake_all_waiters();

// Delivers what the program has sent, and gives up the tunnel for good. It is safe in a signal handler.
void end_tunnel();

// Once, so that a child of fork wipes its parent's keys.
void prepare_for_fork();

}  // namespace egw::preload
