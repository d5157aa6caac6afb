// poll and select, over the library's sockets and the kernel's descriptors at once.
#include <fcntl.h>
#include <sys/select.h>

#include <algorithm>
#include <cstdlib>

#include "preload/epoll.hh"

using namespace egw::preload;
using namespace std::chrono_literals;

namespace {

bool is_ours(int descriptor) {
    return kind_of(descriptor) == Kind::socket || kind_of(descriptor) == Kind::epoll;
}

// Sets the `revents` of the sockets, and returns how many have any.
int poll_sockets(pollfd* watched, nfds_t count, const std::vector<std::shared_ptr<Socket>>& sockets) {
    int ready = 0;
    for (nfds_t i = 0; i < count; ++i) {
        if (sockets[i] == nullptr) continue;
        const unsigned events = sockets[i]->closed() ? POLLNVAL : with_synonyms(sockets[i]->events());
        watched[i].revents = static_cast<short>(events & (watched[i].events | POLLERR | POLLHUP | POLLNVAL));
        ready += watched[i].revents != 0 ? 1 : 0;
        sockets[i]->add_waiter(Locked::waiter());
    }
    return ready;
}

CallResult poll_mixed(pollfd* watched, nfds_t count, Deadline deadline, const sigset_t* mask) try {
    const Locked locked;
    std::vector<std::shared_ptr<Socket>> sockets;
    std::vector<pollfd> others;
    for (nfds_t i = 0; i < count; ++i) {
        if (const std::shared_ptr<Epoll> epoll = epoll_of(watched[i].fd)) epoll->watched_from_outside();
        if (sockets.emplace_back(socket_of(watched[i].fd)) == nullptr) others.push_back(watched[i]);
    }
    if (others.size() != count) use_tunnel();
    for (int ready = poll_sockets(watched, count, sockets);;) {
        const bool at_once = ready != 0;
        const CallResult slept = locked.sleep(at_once ? Deadline() : deadline, others, mask);
        if (slept < 0 && !at_once) return slept;
        ready = poll_sockets(watched, count, sockets);
        int found = ready;
        for (nfds_t i = 0, other = 0; i < count; ++i) {
            if (sockets[i] != nullptr) continue;
            watched[i].revents = slept < 0 ? short{0} : others[other++].revents;
            found += watched[i].revents != 0 ? 1 : 0;
        }
        if (found != 0 || Clock::now() >= deadline) return found;
    }
} catch (const std::bad_alloc&) {
    return -ENOMEM;
}

bool has_ours(const pollfd* watched, nfds_t count) {
    return std::any_of(watched, watched + count, [](const pollfd& one) { return is_ours(one.fd); });
}

// The sets may be larger than FD_SETSIZE, for which the C library's macros would abort.
class DescriptorSets {
public:
    DescriptorSets(int count, fd_set* reading, fd_set* writing, fd_set* exceptional)
        : count_(clamped(count)),
          sets_{{{words_of(reading), POLLIN, POLLIN | POLLHUP | POLLERR},
                 {words_of(writing), POLLOUT, POLLOUT | POLLERR},
                 {words_of(exceptional), POLLPRI, POLLPRI}}} {}

    bool has_ours() const {
        for (int descriptor = 0; descriptor < count_; ++descriptor) {
            if (is_ours(descriptor) && wanted(descriptor) != 0) return true;
        }
        return false;
    }

    CallResult select(Deadline deadline, const sigset_t* mask) try {
        std::vector<pollfd> watched;
        for (int descriptor = 0; descriptor < count_; ++descriptor) {
            if (const short events = wanted(descriptor)) watched.push_back({descriptor, events, 0});
        }
        // poll reports a hang-up that select is not asked about, and would report it again at once.
        for (;;) {
            const CallResult result = poll_mixed(watched.data(), watched.size(), deadline, mask);
            if (result < 0) return result;
            int ready = 0;
            for (const pollfd& one : watched) {
                if ((one.revents & POLLNVAL) != 0) return -EBADF;
                for (const Set& set : sets_) ready += is_ready(one, set) ? 1 : 0;
            }
            if (ready != 0 || result == 0) return keep_ready(watched), ready;
            for (pollfd& one : watched) one.fd = one.revents != 0 ? -1 : one.fd;
        }
    } catch (const std::bad_alloc&) {
        return -ENOMEM;
    }

private:
    struct Set {
        unsigned long* words;
        short asks;
        short ready_by;
    };

    static constexpr int word_bits = 64;

    // Linux reads no further than its table of descriptors goes, and programs pass their limit with small sets.
    static int clamped(int count) {
        while (count > FD_SETSIZE && LIBC(fcntl)(count - 1, F_GETFD) < 0) --count;
        return count;
    }

    static unsigned long* words_of(fd_set* set) { return reinterpret_cast<unsigned long*>(set); }
    static unsigned long bit_of(int descriptor) { return 1UL << descriptor % word_bits; }
    static bool is_ready(const pollfd& one, const Set& set) {
        return (one.events & set.asks) != 0 && (one.revents & set.ready_by) != 0;
    }

    short wanted(int descriptor) const {
        int events = 0;
        for (const Set& set : sets_) {
            if (set.words != nullptr && (set.words[descriptor / word_bits] & bit_of(descriptor)) != 0)
                events |= set.asks;
        }
        return static_cast<short>(events);
    }

    void keep_ready(const std::vector<pollfd>& watched) const {
        for (const Set& set : sets_) {
            if (set.words == nullptr) continue;
            std::fill_n(set.words, (count_ + word_bits - 1) / word_bits, 0);
            for (const pollfd& one : watched) {
                if (is_ready(one, set)) set.words[one.fd / word_bits] |= bit_of(one.fd);
            }
        }
    }

    const int count_;
    const std::array<Set, 3> sets_;
};

}  // namespace

INTERPOSED int ppoll(pollfd* watched, nfds_t count, const timespec* timeout, const sigset_t* mask) {
    if (!has_ours(watched, count)) return LIBC(ppoll)(watched, count, timeout, mask);
    return to_libc(poll_mixed(watched, count, deadline_of(timeout), mask));
}

INTERPOSED int poll(pollfd* watched, nfds_t count, int timeout) {
    if (!has_ours(watched, count)) return LIBC(poll)(watched, count, timeout);
    return to_libc(poll_mixed(watched, count, timeout < 0 ? never : after(timeout * 1ms), nullptr));
}

INTERPOSED int pselect(int count, fd_set* reading, fd_set* writing, fd_set* exceptional, const timespec* timeout,
                       const sigset_t* mask) {
    DescriptorSets sets(count, reading, writing, exceptional);
    if (!sets.has_ours()) return LIBC(pselect)(count, reading, writing, exceptional, timeout, mask);
    return to_libc(sets.select(deadline_of(timeout), mask));
}

INTERPOSED int select(int count, fd_set* reading, fd_set* writing, fd_set* exceptional, timeval* timeout) {
    DescriptorSets sets(count, reading, writing, exceptional);
    if (!sets.has_ours()) return LIBC(select)(count, reading, writing, exceptional, timeout);
    const timespec given = timeout != nullptr ? timespec{timeout->tv_sec, timeout->tv_usec * 1000} : timespec{};
    const Deadline deadline = deadline_of(timeout != nullptr ? &given : nullptr);
    const CallResult result = sets.select(deadline, nullptr);
    if (const Clock::duration left = time_until(deadline); deadline != never)
        *timeout = {left / 1s, left % 1s / 1us};
    return to_libc(result);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the C library's names, for _FORTIFY_SOURCE
INTERPOSED int __poll_chk(pollfd* watched, nfds_t count, int timeout, size_t room) {
    if (count > room / sizeof(pollfd)) abort();
    return poll(watched, count, timeout);
}

INTERPOSED int __ppoll_chk(pollfd* watched, nfds_t count, const timespec* timeout, const sigset_t* mask,
                           size_t room) {
    if (count > room / sizeof(pollfd)) abort();
    return ppoll(watched, count, timeout, mask);
}
// NOLINTEND(bugprone-reserved-identifier)
