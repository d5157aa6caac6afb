// The programs' library over the kernel's sockets, so that one program can be measured on both.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <chrono>
#include <iostream>

#include "host/descriptor.hh"
#include "sockets/sockets.hh"

namespace egw::sockets {

class Tcp {
public:
    host::Descriptor descriptor;
    bool ended = false;
    const char* failure = nullptr;

    size_t moved(ssize_t result) {
        if (result < 0 && errno != EAGAIN) failure = strerror(errno);
        return std::max<ssize_t>(result, 0);
    }
};

namespace {

Socket wrap(int descriptor) {
    const int yes = 1;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    return Socket(std::make_unique<Tcp>(Tcp{host::Descriptor(descriptor, "socket")}));
}

template <typename Call>
Socket open_at(uint32_t address, uint16_t port, Call call) {
    const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    const sockaddr_in place{AF_INET, htons(port), {htonl(address)}, {}};
    call(descriptor, reinterpret_cast<const sockaddr*>(&place), sizeof place);
    return wrap(descriptor);
}

}  // namespace

Socket::Socket() = default;
Socket::Socket(std::unique_ptr<Tcp> tcp) : tcp_(std::move(tcp)) {}
Socket::Socket(Socket&& other) noexcept = default;
Socket& Socket::operator=(Socket&& other) noexcept = default;
Socket::~Socket() = default;

Socket connect(const Address& address, uint16_t port) {
    return open_at(address.high >> 32, port, ::connect);
}

Socket listen(uint16_t port) {
    return open_at(0, port, [](int descriptor, const sockaddr* place, socklen_t size) {
        if (bind(descriptor, place, size) != 0 || ::listen(descriptor, 255) != 0) abort();
    });
}

std::optional<Socket> Socket::accept() {
    const int accepted = accept4(tcp_->descriptor.get(), nullptr, nullptr, SOCK_NONBLOCK);
    return accepted >= 0 ? std::optional(wrap(accepted)) : std::nullopt;
}

size_t Socket::send(Bytes bytes) {
    return bytes.empty() ? 0
                         : tcp_->moved(::send(tcp_->descriptor.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

size_t Socket::receive(MutableBytes room) {
    const ssize_t result = recv(tcp_->descriptor.get(), room.data(), room.size(), 0);
    tcp_->ended |= result == 0;
    return tcp_->moved(result);
}

bool Socket::ended() const {
    return tcp_->ended;
}

const char* Socket::failure() const {
    return tcp_->failure;
}

Address Socket::peer() const {
    return {0, 0, 4};
}

// Here it is the one place that waits.
size_t poll(std::vector<Watch>& watches) {
    std::vector<pollfd> descriptors;
    descriptors.reserve(watches.size());
    for (const Watch& watch : watches)
        descriptors.push_back(
            {watch.socket->tcp_->descriptor.get(), watch.wanted == readable ? short{POLLIN} : short{POLLOUT}, 0});
    const int count = ::poll(descriptors.data(), descriptors.size(), 100);
    for (size_t i = 0; i < watches.size(); ++i)
        watches[i].ready = descriptors[i].revents != 0 ? watches[i].wanted : 0;
    return std::max(count, 0);
}

void print(std::string_view text) {
    std::cout << text << std::flush;
}

void complain(std::string_view text) {
    std::cerr << text;
}

Address own_address() {
    return {0, 0, 4};
}

bool arguments_from_policy() {
    return false;
}

uint64_t milliseconds() {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

std::optional<Address> parse_address(std::string_view text) {
    return Address{uint64_t{ntohl(inet_addr(std::string(text).c_str()))} << 32, 0, 4};
}

}  // namespace egw::sockets

int main(int argc, char** argv) try {
    const auto program = egw::sockets::start({argv + 1, argv + argc});
    while (true) {
        if (const std::optional<uint8_t> status = program->step()) return *status;
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
