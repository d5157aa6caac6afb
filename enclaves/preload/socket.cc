#include "preload/socket.hh"

#include <algorithm>

#include "sockets/interface.hh"

namespace egw::preload {

void Socket::close() {
    if (std::exchange(closed_, true)) return;
    for (Interest* interest : std::exchange(interests, {})) interest->on_close();
    release();
    send_soon(0);
}

void Socket::changed() {
    wake_waiters();
    for (Interest* interest : interests) interest->on_change();
}

CallResult Socket::parse_address(const sockaddr* given, socklen_t size, SocketAddress& parsed) const {
    if (given == nullptr || size < (domain == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6))) return -EINVAL;
    if (given->sa_family != domain) return -EAFNOSUPPORT;
    if (domain == AF_INET) {
        const auto& four = *reinterpret_cast<const sockaddr_in*>(given);
        parsed = {sockets::from_lwip(four.sin_addr.s_addr), ntohs(four.sin_port)};
        return 0;
    }
    const auto& six = *reinterpret_cast<const sockaddr_in6*>(given);
    const bool mapped = IN6_IS_ADDR_V4MAPPED(&six.sin6_addr) && option(IPPROTO_IPV6, IPV6_V6ONLY) == 0;
    parsed = {sockets::from_lwip(six.sin6_addr.s6_addr32[3]), ntohs(six.sin6_port)};
    return mapped || IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr) ? 0 : -ENETUNREACH;
}

void Socket::write_address(const SocketAddress& address, void* room, socklen_t* size) const {
    if (room == nullptr || size == nullptr) return;
    const sockaddr_in four{AF_INET, htons(address.port), {sockets::to_lwip(address.address)}, {}};
    sockaddr_in6 six{AF_INET6, four.sin_port, 0, {}, 0};
    six.sin6_addr.s6_addr32[2] = four.sin_addr.s_addr != 0 ? htonl(0xffff) : 0;
    six.sin6_addr.s6_addr32[3] = four.sin_addr.s_addr;
    const socklen_t whole = domain == AF_INET ? sizeof four : sizeof six;
    memcpy(room, domain == AF_INET ? static_cast<const void*>(&four) : &six, std::min(*size, whole));
    *size = whole;
}

int Socket::option(int level, int name, int otherwise) const {
    const auto found = options.find({level, name});
    return found == options.end() ? otherwise : found->second;
}

CallResult until_done(const Locked& locked, Socket& socket, int flags, Clock::duration timeout,
                      const std::function<CallResult()>& attempt) {
    use_tunnel();
    CallResult result = attempt();
    if (result != -EAGAIN || socket.nonblocking || (flags & MSG_DONTWAIT) != 0) return result;
    const Deadline deadline = timeout == Clock::duration::zero() ? never : after(timeout);
    while (result == -EAGAIN && Clock::now() < deadline) {
        socket.add_waiter(Locked::waiter());
        const CallResult slept = locked.sleep(deadline);
        if (socket.closed()) return -EBADF;
        if (slept < 0 && (slept != -EINTR || deadline != never || !locked.restarts())) return slept;
        result = attempt();
    }
    return result;
}

bool is_unicast(const Address& address) {
    const uint32_t first_byte = address.high >> 56;
    return first_byte != 0 && first_byte != IN_LOOPBACKNET && first_byte < 224;
}

CallResult check_destination(const Locked& locked, const SocketAddress& destination) {
    return is_unicast(destination.address) ? await_address(locked) : -ENETUNREACH;
}

size_t total_size(const msghdr& message) {
    size_t size = 0;
    for (size_t i = 0; i < message.msg_iovlen; ++i) size += message.msg_iov[i].iov_len;
    return size;
}

size_t for_each_buffer(const msghdr& message, size_t done, const std::function<size_t(MutableBytes)>& move) {
    size_t moved = 0;
    for (size_t i = 0; i < message.msg_iovlen; ++i) {
        const MutableBytes whole(static_cast<uint8_t*>(message.msg_iov[i].iov_base), message.msg_iov[i].iov_len);
        const MutableBytes rest = whole.from(std::min(done, whole.size()));
        done -= whole.size() - rest.size();
        const size_t size = rest.empty() ? 0 : move(rest);
        moved += size;
        if (size < rest.size()) break;
    }
    return moved;
}

}  // namespace egw::preload
