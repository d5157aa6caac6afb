// setsockopt and getsockopt. An option that is not named here fails with ENOPROTOOPT.
#include <netinet/tcp.h>

#include <algorithm>
#include <string_view>

#include "preload/lwip.hh"
#include "preload/stream_socket.hh"

using namespace egw;
using namespace egw::preload;
using namespace std::chrono_literals;

namespace {

struct IntegerOption {
    int level;
    int name;
    int initial = 0;
    int least = INT32_MIN;
    int most = INT32_MAX;
};

constexpr IntegerOption integer_options[] = {
    // These have their effect.
    {SOL_SOCKET, SO_KEEPALIVE},
    {IPPROTO_TCP, TCP_KEEPIDLE, default_keepalive_idle, 1, 32767},
    {IPPROTO_TCP, TCP_KEEPINTVL, default_keepalive_interval, 1, 32767},
    {IPPROTO_TCP, TCP_KEEPCNT, default_keepalive_count, 1, 127},
    {IPPROTO_IPV6, IPV6_V6ONLY},

    // These ask for what is always so, or only tune what no correct program depends on. They are remembered.
    {SOL_SOCKET, SO_REUSEADDR},
    {SOL_SOCKET, SO_REUSEPORT},
    {SOL_SOCKET, SO_OOBINLINE},
    {SOL_SOCKET, SO_PRIORITY},
    {SOL_SOCKET, SO_SNDBUF},
    {SOL_SOCKET, SO_RCVBUF},
    {IPPROTO_TCP, TCP_NODELAY},
    {IPPROTO_TCP, TCP_CORK},
    {IPPROTO_TCP, TCP_QUICKACK},
    {IPPROTO_TCP, TCP_DEFER_ACCEPT},
    {IPPROTO_IP, IP_TOS},
    {IPPROTO_IPV6, IPV6_TCLASS},
};

constexpr char congestion_control[] = "reno";

const IntegerOption* find_option(const Socket& socket, int level, int name) {
    if (level == IPPROTO_TCP ? socket.type() != SOCK_STREAM : level == IPPROTO_IPV6 && socket.domain != AF_INET6)
        return nullptr;
    for (const IntegerOption& option : integer_options) {
        if (option.level == level && option.name == name) return &option;
    }
    return nullptr;
}

template <typename Value>
bool take(const void* given, socklen_t size, Value& value) {
    if (given == nullptr || size < sizeof value) return false;
    memcpy(&value, given, sizeof value);
    return true;
}

CallResult set_option(Socket& socket, int level, int name, const void* given, socklen_t size) {
    if (level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO)) {
        timeval timeout{};
        if (!take(given, size, timeout)) return -EINVAL;
        if (timeout.tv_sec < 0 || timeout.tv_usec < 0 || timeout.tv_usec >= 1'000'000) return -EDOM;
        (name == SO_RCVTIMEO ? socket.receive_timeout : socket.send_timeout) =
            std::min<time_t>(timeout.tv_sec, INT32_MAX) * 1s + timeout.tv_usec * 1us;
        return 0;
    }
    if (level == SOL_SOCKET && name == SO_LINGER) return take(given, size, socket.lingering) ? 0 : -EINVAL;
    if (level == IPPROTO_TCP && name == TCP_CONGESTION && socket.type() == SOCK_STREAM) {
        const auto* text = static_cast<const char*>(given);
        return std::string_view(text, strnlen(text, size)) == congestion_control ? 0 : -ENOENT;
    }
    const IntegerOption* option = find_option(socket, level, name);
    if (option == nullptr) return -ENOPROTOOPT;
    int value = 0;
    if (!take(given, size, value) || value < option->least || value > option->most) return -EINVAL;
    if (level == IPPROTO_IPV6 && name == IPV6_V6ONLY && socket.own_address().port != 0) return -EINVAL;
    socket.options[{level, name}] = value;
    if (socket.type() == SOCK_STREAM) static_cast<StreamSocket&>(socket).apply_options();
    return 0;
}

CallResult get_option(Socket& socket, int level, int name, void* room, socklen_t* size) {
    if (room == nullptr || size == nullptr) return -EFAULT;
    const auto give = [&](const auto& value) {
        *size = std::min<socklen_t>(*size, sizeof value);
        memcpy(room, &value, *size);
        return 0;
    };
    const auto give_time = [&](Clock::duration time) { return give(timeval{time / 1s, time % 1s / 1us}); };
    const auto* stream = socket.type() == SOCK_STREAM ? static_cast<StreamSocket*>(&socket) : nullptr;
    switch (level == SOL_SOCKET ? name : -1) {
        case SO_ERROR:
            return give(socket.take_error());
        case SO_TYPE:
            return give(socket.type());
        case SO_DOMAIN:
            return give(socket.domain);
        case SO_PROTOCOL:
            return give(int{stream != nullptr ? IPPROTO_TCP : IPPROTO_UDP});
        case SO_ACCEPTCONN:
            return give(int{stream != nullptr && stream->listening()});
        case SO_SNDBUF:
        case SO_RCVBUF:
            return give(buffer_size);
        case SO_RCVTIMEO:
            return give_time(socket.receive_timeout);
        case SO_SNDTIMEO:
            return give_time(socket.send_timeout);
        case SO_LINGER:
            return give(socket.lingering);
        default:
            break;
    }
    if (stream != nullptr && level == IPPROTO_TCP) {
        const TcpState state = state_of(stream->tcp());
        tcp_info info{};
        info.tcpi_state = stream->listening() ? TCP_LISTEN : socket.peer_address() ? TCP_ESTABLISHED : TCP_CLOSE;
        info.tcpi_snd_mss = state.segment_size;
        info.tcpi_snd_cwnd = state.congestion_window;
        if (name == TCP_INFO) return give(info);
        if (name == TCP_MAXSEG) return give(state.segment_size);
        if (name == TCP_CONGESTION) return give(congestion_control);
    }
    const IntegerOption* option = find_option(socket, level, name);
    return option != nullptr ? give(socket.option(level, name, option->initial)) : -ENOPROTOOPT;
}

}  // namespace

INTERPOSED int setsockopt(int descriptor, int level, int name, const void* value, socklen_t size) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(setsockopt)(descriptor, level, name, value, size);
    return with_socket(descriptor,
                       [&](const Locked&, Socket& socket) { return set_option(socket, level, name, value, size); });
}

INTERPOSED int getsockopt(int descriptor, int level, int name, void* value, socklen_t* size) noexcept {
    if (kind_of(descriptor) != Kind::socket) return LIBC(getsockopt)(descriptor, level, name, value, size);
    return with_socket(descriptor,
                       [&](const Locked&, Socket& socket) { return get_option(socket, level, name, value, size); });
}
