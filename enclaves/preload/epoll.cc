#include "preload/epoll.hh"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "preload/tunnel.hh"

namespace egw::preload {
namespace {

using namespace std::chrono_literals;

// No pointer and no descriptor has these values, so they tell the library's two entries from the program's.
constexpr uint64_t link_mark = 0xe6e6'e6e6'0000'0001, event_mark = link_mark + 1;

unsigned events_of(const Socket& socket, const epoll_event& wanted) {
    return with_synonyms(socket.events()) & (wanted.events | EPOLLERR | EPOLLHUP);
}

CallResult add_to_kernel(int epoll, int descriptor, uint64_t mark) {
    epoll_event event{EPOLLIN, {.u64 = mark}};
    return result_of(LIBC(epoll_ctl)(epoll, EPOLL_CTL_ADD, descriptor, &event));
}

}  // namespace

void Epoll::Entry::on_change() {
    if (!armed) return;
    if (!queued) queued = epoll.changed_.insert(epoll.changed_.end(), this);
    epoll.signal();
}

void Epoll::Entry::on_close() {
    epoll.remove(*this);
}

void Epoll::remove(Entry& entry) {
    std::vector<Interest*>& interests = entry.socket.interests;
    interests.erase(std::remove(interests.begin(), interests.end(), &entry), interests.end());
    if (entry.queued) changed_.erase(*entry.queued);
    entries_.erase({entry.target, &entry.socket});
}

void Epoll::signal() {
    if (const uint64_t one = 1;
        (sleepers_ != 0 || watched_from_outside_) && event_ && !std::exchange(signalled_, true))
        LIBC(syscall)(SYS_write, event_.get(), &one, sizeof one);
}

void Epoll::watched_from_outside() {
    watched_from_outside_ = true;
    if (!entries_.empty()) use_tunnel();
    if (has_ready()) signal();
}

void Epoll::close() {
    while (!entries_.empty()) remove(entries_.begin()->second);
}

void Epoll::after_fork() {
    event_ = {};
    sleepers_ = 0;
    signalled_ = false;
}

// A link that has been closed has left the kernel's instance by itself.
CallResult Epoll::join_kernel(int descriptor) {
    if (!event_) {
        Reserved made(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
        if (const CallResult error = made ? add_to_kernel(descriptor, made.get(), event_mark) : -errno)
            return error;
        event_ = std::move(made);
    }
    if (tunnel::descriptor() < 0 || watched_from_outside_) return 0;
    if (std::exchange(link_number_, tunnel::link_number()) == tunnel::link_number()) return 0;
    return add_to_kernel(descriptor, tunnel::descriptor(), link_mark);
}

CallResult Epoll::control(int descriptor, int operation, int target, Socket& socket, const epoll_event* event) {
    auto found = entries_.find({target, &socket});
    if (operation != EPOLL_CTL_ADD && operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL) return -EINVAL;
    if ((found != entries_.end()) == (operation == EPOLL_CTL_ADD))
        return found != entries_.end() ? -EEXIST : -ENOENT;
    if (operation == EPOLL_CTL_DEL) return remove(found->second), 0;
    if (event == nullptr) return -EFAULT;
    if (operation == EPOLL_CTL_ADD) {
        if (const CallResult error = join_kernel(descriptor)) return error;
        found = entries_.try_emplace({target, &socket}, *this, target, socket).first;
        socket.interests.push_back(&found->second);
    }
    if (sleepers_ != 0 || watched_from_outside_) use_tunnel();
    found->second.event = *event;
    found->second.armed = true;
    found->second.on_change();
    return 0;
}

bool Epoll::has_ready() {
    while (!changed_.empty() && events_of(changed_.front()->socket, changed_.front()->event) == 0) {
        changed_.front()->queued.reset();
        changed_.pop_front();
    }
    if (uint64_t count = 0; changed_.empty() && std::exchange(signalled_, false))
        LIBC(syscall)(SYS_read, event_.get(), &count, sizeof count);
    return !changed_.empty();
}

// A level-triggered entry goes to the back of the queue, to be looked at again.
int Epoll::take_ready(epoll_event* events, int most) {
    std::list<Entry*> again;
    int count = 0;
    while (count < most && has_ready()) {
        Entry& entry = *changed_.front();
        events[count++] = {events_of(entry.socket, entry.event), entry.event.data};
        entry.armed = (entry.event.events & EPOLLONESHOT) == 0;
        if (entry.armed && (entry.event.events & EPOLLET) == 0) {
            again.splice(again.end(), changed_, changed_.begin());
        } else {
            entry.queued.reset();
            changed_.pop_front();
        }
    }
    changed_.splice(changed_.end(), again);
    if (has_ready()) signal();
    return count;
}

CallResult Epoll::wait(const Locked& locked, int descriptor, epoll_event* events, int most, Deadline deadline,
                       const sigset_t* mask) {
    for (;;) {
        if (!entries_.empty()) {
            use_tunnel();
            if (const CallResult error = join_kernel(descriptor)) return error;
        }
        send_now();
        const bool at_once = has_ready();
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(time_until(deadline)).count();
        const int timeout = at_once             ? 0
                            : deadline == never ? -1
                                                : static_cast<int>(std::min<long>(left, INT32_MAX));
        const int room = at_once ? (most + 1) / 2 : most;  // neither kind may keep the other out
        ++sleepers_;
        const CallResult found = locked.unlocked(
            [&](const sigset_t* signals) { return LIBC(epoll_pwait)(descriptor, events, room, timeout, signals); },
            mask);
        sleepers_ -= sleepers_ != 0 ? 1 : 0;
        if (found < 0) return found;
        const auto marked = [](uint64_t mark) {
            return [mark](const epoll_event& one) { return one.data.u64 == mark; };
        };
        epoll_event* const others = std::remove_if(events, events + found, marked(event_mark));
        epoll_event* const end = std::remove_if(events, others, marked(link_mark));
        if (end != others) read_link();
        const CallResult count = end - events + take_ready(end, static_cast<int>(events + most - end));
        if (count != 0 || Clock::now() >= deadline) return count;
    }
}

namespace {

CallResult wait_for(int descriptor, epoll_event* events, int most, Deadline deadline, const sigset_t* mask) try {
    const Locked locked;
    const std::shared_ptr<Epoll> epoll = epoll_of(descriptor);
    return epoll == nullptr ? -EBADF
           : most <= 0      ? -EINVAL
                            : epoll->wait(locked, descriptor, events, most, deadline, mask);
} catch (const std::bad_alloc&) {
    return -ENOMEM;
}

}  // namespace
}  // namespace egw::preload

using namespace egw::preload;

INTERPOSED int epoll_create1(int flags) noexcept {
    const Locked locked;
    return to_libc(add_descriptor(result_of(LIBC(epoll_create1)(flags)), Kind::epoll, std::make_shared<Epoll>()));
}

INTERPOSED int epoll_create(int size) noexcept {
    return size > 0 ? epoll_create1(0) : to_libc(-EINVAL);
}

INTERPOSED int epoll_ctl(int descriptor, int operation, int target, epoll_event* event) noexcept {
    if (kind_of(target) == Kind::socket) {
        return with_socket(target, [&](const Locked&, Socket& socket) {
            const std::shared_ptr<Epoll> epoll = epoll_of(descriptor);
            return epoll != nullptr ? epoll->control(descriptor, operation, target, socket, event) : -EINVAL;
        });
    }
    if (kind_of(target) == Kind::epoll) {
        const Locked locked;
        if (const std::shared_ptr<Epoll> inner = epoll_of(target)) inner->watched_from_outside();
    }
    return LIBC(epoll_ctl)(descriptor, operation, target, event);
}

INTERPOSED int epoll_pwait(int descriptor, epoll_event* events, int most, int timeout, const sigset_t* mask) {
    if (kind_of(descriptor) != Kind::epoll) return LIBC(epoll_pwait)(descriptor, events, most, timeout, mask);
    return to_libc(wait_for(descriptor, events, most, timeout < 0 ? never : after(timeout * 1ms), mask));
}

INTERPOSED int epoll_wait(int descriptor, epoll_event* events, int most, int timeout) {
    return epoll_pwait(descriptor, events, most, timeout, nullptr);
}

INTERPOSED int epoll_pwait2(int descriptor, epoll_event* events, int most, const timespec* timeout,
                            const sigset_t* mask) {
    if (kind_of(descriptor) != Kind::epoll) return LIBC(epoll_pwait2)(descriptor, events, most, timeout, mask);
    return to_libc(wait_for(descriptor, events, most, deadline_of(timeout), mask));
}
