// An epoll instance. The kernel's instance keeps the kernel's descriptors, and this keeps the library's sockets.
// Once it has a socket, the kernel's instance also has the link, and an eventfd by which a socket ends a wait.
#pragma once

#include <sys/epoll.h>

#include <list>

#include "preload/socket.hh"

namespace egw::preload {

class Epoll final : public File {
public:
    // `descriptor` is one of this instance's.
    CallResult control(int descriptor, int operation, int target, Socket& socket, const epoll_event* event);
    CallResult wait(const Locked& locked, int descriptor, epoll_event* events, int most, Deadline deadline,
                    const sigset_t* mask);

    // By poll, or by another instance. Its descriptor must then be readable whenever a socket is ready.
    void watched_from_outside();

    void close() override;
    void after_fork() override;

private:
    struct Entry final : Interest {
        Entry(Epoll& epoll, int target, Socket& socket) : epoll(epoll), target(target), socket(socket) {}

        void on_change() override;
        void on_close() override;

        Epoll& epoll;
        const int target;
        Socket& socket;
        epoll_event event{};
        bool armed = true;                                  // for EPOLLONESHOT
        std::optional<std::list<Entry*>::iterator> queued;  // in `changed_`
    };

    void remove(Entry& entry);
    void signal();
    CallResult join_kernel(int descriptor);
    int take_ready(epoll_event* events, int most);
    bool has_ready();

    std::map<std::pair<int, const Socket*>, Entry> entries_;
    std::list<Entry*> changed_;  // that may be ready
    Reserved event_;
    uint64_t link_number_ = 0;  // of the link that the kernel's instance has
    unsigned sleepers_ = 0;
    bool signalled_ = false;
    bool watched_from_outside_ = false;
};

inline std::shared_ptr<Epoll> epoll_of(int descriptor) {
    return kind_of(descriptor) == Kind::epoll ? std::static_pointer_cast<Epoll>(file_of(descriptor)) : nullptr;
}

// poll and epoll have the same bits, and two names for readable and writable.
inline unsigned with_synonyms(unsigned events) {
    return events | ((events & POLLIN) != 0 ? POLLRDNORM : 0) | ((events & POLLOUT) != 0 ? POLLWRNORM : 0);
}

}  // namespace egw::preload
