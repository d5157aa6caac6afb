// A socket as the program sees it. Every call needs the lock, and none waits: it returns -EAGAIN.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <map>
#include <optional>

#include "preload/waiting.hh"
#include "wire/address.hh"

namespace egw::preload {

// An IPv4 address, or 0.0.0.0, and a port.
struct SocketAddress {
    Address address{0, 0, 4};
    uint16_t port = 0;
};

// A socket in an epoll instance.
struct Interest {
    virtual void on_change() = 0;
    virtual void on_close() = 0;

protected:
    ~Interest() = default;
};

class Socket : public File {
public:
    explicit Socket(int domain) : domain(domain) {}

    virtual int type() const = 0;
    virtual unsigned events() const = 0;  // as for poll
    virtual SocketAddress own_address() const = 0;
    virtual std::optional<SocketAddress> peer_address() const = 0;
    virtual size_t unread() const = 0;
    virtual int take_error() { return 0; }

    virtual CallResult bind(uint16_t port) = 0;  // and `bound_address`
    virtual CallResult connect(const SocketAddress& peer) = 0;
    virtual CallResult shutdown(bool reading, bool writing) = 0;

    // `message` has the buffers, of which `done` bytes have been moved already.
    virtual CallResult send(const msghdr& message, size_t done, const std::optional<SocketAddress>& to) = 0;
    virtual CallResult receive(msghdr& message, size_t done, int flags) = 0;

    void close() final;
    bool closed() const { return closed_; }

    // The socket may have become ready.
    void changed();

    // An AF_INET6 socket has IPv4-mapped addresses, as on a host with no IPv6 routes.
    CallResult parse_address(const sockaddr* given, socklen_t size, SocketAddress& parsed) const;
    void write_address(const SocketAddress& address, void* room, socklen_t* size) const;

    int option(int level, int name, int otherwise = 0) const;

    const int domain;
    bool nonblocking = false;
    Address bound_address{0, 0, 4};
    Clock::duration receive_timeout{};  // zero for none
    Clock::duration send_timeout{};
    linger lingering{};
    std::map<std::pair<int, int>, int> options;  // by level and name
    std::vector<Interest*> interests;

protected:
    virtual void release() = 0;

private:
    bool closed_ = false;
};

inline std::shared_ptr<Socket> socket_of(int descriptor) {
    return kind_of(descriptor) == Kind::socket ? std::static_pointer_cast<Socket>(file_of(descriptor)) : nullptr;
}

// Runs `work` with the lock and the descriptor's socket, and returns as the C library does.
template <typename Work>
long with_socket(int descriptor, Work work) {
    const int errno_before = errno;
    CallResult result = -ENOMEM;
    try {
        const Locked locked;
        const std::shared_ptr<Socket> socket = socket_of(descriptor);
        result = socket != nullptr && !socket->closed() ? work(locked, *socket) : -EBADF;
    } catch (const std::bad_alloc&) {  // the result says so
    }
    errno = errno_before;
    return to_libc(result);
}

// Repeats `attempt` while it gives -EAGAIN, if the socket is a blocking one.
CallResult until_done(const Locked& locked, Socket& socket, int flags, Clock::duration timeout,
                      const std::function<CallResult()>& attempt);

bool is_unicast(const Address& address);  // and not for loopback

// Whether the tunnel could carry a packet to there. It waits until the process has its address.
CallResult check_destination(const Locked& locked, const SocketAddress& destination);

size_t total_size(const msghdr& message);

// Calls `move` with each of the message's buffers from `done` bytes on, until it moves less than a whole one.
size_t for_each_buffer(const msghdr& message, size_t done, const std::function<size_t(MutableBytes)>& move);

}  // namespace egw::preload
