#include "preload/waiting.hh"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "preload/lwip.hh"
#include "preload/tunnel.hh"
#include "sockets/tcp.hh"

namespace egw::preload {
namespace {

using namespace std::chrono_literals;

constexpr auto takeover_delay = 1ms;
constexpr auto address_timeout = 30s;
constexpr auto linger_timeout = 5s;      // at exit, without an acknowledgement
constexpr auto exit_timeout = 1s;        // for the rest of the exit
constexpr size_t send_batch = 64 << 10;  // bytes that may wait for more
constexpr unsigned most_link_readers = 2;

struct Threads {
    std::mutex mutex;
    std::vector<std::shared_ptr<Waiter>> waiters;
    std::shared_ptr<Waiter> own_waiter;  // of the library's thread
    unsigned link_readers = 0;
    bool started = false;
    bool program_served = false;  // since the library's thread last looked
    bool standing_by = false;     // that thread will look again within `takeover_delay`
    size_t unsent = 0;
};

Threads& threads() {
    static Threads& all = *new Threads;
    return all;
}

thread_local std::shared_ptr<Waiter>* thread_waiter;

// The end of the process. The thread that exits may be in a signal handler, so the library's thread does the work.
enum class Ending { no, asked, done };
std::atomic<Ending> ending;
std::atomic<Deadline> linger_until;
std::atomic<int> own_event{-1};  // that wakes the library's thread
thread_local bool takes_part_in_ending;

// The other threads must not find their sockets closed, and end the process in a way of their own.
void lock() {
    threads().mutex.lock();
    if (ending != Ending::no && !takes_part_in_ending) {
        threads().mutex.unlock();
        while (ending != Ending::done) std::this_thread::sleep_for(takeover_delay);
        std::this_thread::sleep_for(exit_timeout);
        threads().mutex.lock();
    }
}

void forget_waiter(void* value) {
    const Locked locked;
    const std::unique_ptr<std::shared_ptr<Waiter>> waiter(static_cast<std::shared_ptr<Waiter>*>(value));
    std::vector<std::shared_ptr<Waiter>>& waiters = threads().waiters;
    waiters.erase(std::remove(waiters.begin(), waiters.end(), *waiter), waiters.end());
    (*waiter)->event = {};
    thread_waiter = nullptr;
}

// Also after a sleep that the thread has left by longjmp.
void end_sleep(Waiter& waiter) {
    waiter.sleeping = false;
    threads().link_readers -= std::exchange(waiter.reads_link, false) ? 1 : 0;
    if (uint64_t count = 0; std::exchange(waiter.woken, false))
        LIBC(syscall)(SYS_read, waiter.event.get(), &count, sizeof count);
}

CallResult poll_until(const Locked& locked, Deadline deadline, std::vector<pollfd>& watched, const sigset_t* mask) {
    Waiter& waiter = *Locked::waiter();
    if (!waiter.event) waiter.event = Reserved(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (!waiter.event) return -ENOMEM;
    const Clock::duration left = time_until(deadline);
    const timespec timeout{left / 1s, left % 1s / 1ns};
    watched.push_back({waiter.event.get(), POLLIN, 0});
    waiter.sleeping = true;
    const CallResult result = locked.unlocked(
        [&](const sigset_t* signals) {
            return LIBC(ppoll)(watched.data(), watched.size(), deadline == never ? nullptr : &timeout, signals);
        },
        mask);
    watched.pop_back();
    return std::min<CallResult>(result, 0);
}

void deliver_and_leave(const Locked& locked) {
    for (const std::shared_ptr<File>& file : all_files()) file->close();
    uint64_t least = UINT64_MAX;
    for (uint64_t left = 0; (left = sockets::unacknowledged()) != 0 && tunnel::descriptor() >= 0;) {
        if (left < least) linger_until = after(linger_timeout);
        least = std::min(least, left);
        if (Clock::now() >= linger_until.load()) break;
        locked.sleep(after(takeover_delay));
        tunnel::receive();
    }
    tunnel::send();
    tunnel::disconnect();
}

void* run_own_thread(void* /*nothing*/) {
    takes_part_in_ending = true;
    const Locked locked;
    Threads& shared = threads();
    shared.own_waiter = Locked::waiter();
    while (ending == Ending::no) {
        own_event = shared.own_waiter->event.get();
        tunnel::connect();
        shared.standing_by = std::exchange(shared.program_served, false);
        if (!shared.standing_by) tunnel::receive();
        const bool all_sent = tunnel::send();
        std::vector<pollfd> link;
        if (!shared.standing_by)
            link.push_back({tunnel::descriptor(), static_cast<short>(all_sent ? POLLIN : POLLIN | POLLOUT), 0});
        poll_until(locked, after(shared.standing_by ? takeover_delay : timer_interval * 1ms), link, nullptr);
    }
    own_event = -1;
    shared.own_waiter->event = {};  // `end_tunnel` has left it readable
    deliver_and_leave(locked);
    ending = Ending::done;
    return nullptr;
}

// Trust rule 5: the child must not send with its parent's keys.
void start_child() {
    Threads& shared = threads();
    tunnel::disconnect();
    for (const std::shared_ptr<Waiter>& waiter : shared.waiters) *waiter = {};
    shared.own_waiter = nullptr;
    own_event = -1;
    ending = Ending::no;
    shared.link_readers = 0;
    shared.started = shared.standing_by = false;
    for (const std::shared_ptr<File>& file : all_files()) file->after_fork();
    abandon_connections();
}

}  // namespace

Deadline deadline_of(const timespec* timeout) {
    if (timeout == nullptr) return never;
    return after(std::min<time_t>(timeout->tv_sec, INT32_MAX) * 1s + timeout->tv_nsec * 1ns);
}

Clock::duration time_until(Deadline deadline) {
    const Deadline now = Clock::now();
    return deadline > now ? deadline - now : Clock::duration::zero();
}

void Waiter::wake() {
    if (const uint64_t one = 1; sleeping && !std::exchange(woken, true))
        LIBC(syscall)(SYS_write, event.get(), &one, sizeof one);
}

Locked::Locked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask_);
    lock();
    if (thread_waiter != nullptr) end_sleep(**thread_waiter);
}

Locked::~Locked() {
    threads().mutex.unlock();
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

const std::shared_ptr<Waiter>& Locked::waiter() {
    static const pthread_key_t key = [] {
        pthread_key_t made{};
        pthread_key_create(&made, forget_waiter);
        return made;
    }();
    if (thread_waiter == nullptr) {
        thread_waiter = new std::shared_ptr<Waiter>(threads().waiters.emplace_back(std::make_shared<Waiter>()));
        pthread_setspecific(key, thread_waiter);
    }
    return *thread_waiter;
}

CallResult Locked::unlocked(const std::function<long(const sigset_t*)>& call, const sigset_t* mask) const {
    // A thread that is cancelled in the call unwinds through this.
    struct Relock {
        ~Relock() {
            lock();
            if (thread_waiter != nullptr) end_sleep(**thread_waiter);
        }
    };
    threads().mutex.unlock();
    const Relock relock;
    return result_of(call(mask != nullptr ? mask : &mask_));
}

CallResult Locked::sleep(Deadline deadline, std::vector<pollfd>& others, const sigset_t* mask) const {
    Waiter& own = *waiter();
    send_now();
    own.reads_link = threads().link_readers < most_link_readers;
    threads().link_readers += own.reads_link ? 1 : 0;
    others.push_back({own.reads_link ? tunnel::descriptor() : -1, POLLIN, 0});
    const CallResult result = poll_until(*this, deadline, others, mask);
    if (others.back().revents != 0) read_link();
    others.pop_back();
    return result;
}

CallResult Locked::sleep(Deadline deadline) const {
    std::vector<pollfd> none;
    return sleep(deadline, none);
}

bool Locked::restarts() const {
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action {};
        if (sigismember(&mask_, number) == 0 && sigaction(number, nullptr, &action) == 0 &&
            action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN && (action.sa_flags & SA_RESTART) == 0) {
            return false;
        }
    }
    return true;
}

void use_tunnel() {
    if (threads().started) return;
    pthread_t thread{};
    threads().started = pthread_create(&thread, nullptr, run_own_thread, nullptr) == 0;
    if (threads().started) pthread_detach(thread);
}

void send_now() {
    threads().unsent = 0;
    if (!tunnel::send() && !threads().standing_by && threads().own_waiter) threads().own_waiter->wake();
}

void read_link() {
    tunnel::receive();
    if (!std::exchange(threads().program_served, true) && !threads().standing_by && threads().own_waiter)
        threads().own_waiter->wake();
}

void send_soon(size_t size) {
    threads().unsent += size;
    if (threads().unsent >= send_batch || !threads().standing_by) send_now();
}

CallResult await_address(const Locked& locked) {
    use_tunnel();
    for (const Deadline deadline = after(address_timeout); !tunnel::has_address();) {
        if (Clock::now() >= deadline || !threads().started) return -ENETUNREACH;
        if (locked.sleep(deadline) == -EINTR && !locked.restarts()) return -EINTR;
    }
    return 0;
}

void wake_all_waiters() {
    for (const std::shared_ptr<Waiter>& waiter : threads().waiters) waiter->wake();
}

void end_tunnel() {
    if (!tunnel::is_own()) return;
    takes_part_in_ending = true;
    linger_until = after(linger_timeout);
    Ending before = Ending::no;
    if (const uint64_t one = 1; ending.compare_exchange_strong(before, Ending::asked))
        LIBC(syscall)(SYS_write, own_event.load(), &one, sizeof one);
    while (ending != Ending::done && Clock::now() < linger_until.load() + 2 * exit_timeout)
        std::this_thread::sleep_for(takeover_delay);
}

void prepare_for_fork() {
    static thread_local Locked* held;
    pthread_atfork([] { held = new Locked; }, [] { delete held; },
                   [] {
                       start_child();
                       delete held;
                   });
}

}  // namespace egw::preload
