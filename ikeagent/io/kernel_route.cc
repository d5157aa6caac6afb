#include "io/kernel_route.hh"

#include "host/descriptor.hh"
#include "host/socket_address.hh"

namespace egw::agent {

// Connecting a UDP socket makes the look-up, and sends nothing.
std::optional<Route> find_kernel_route(uint32_t mark, const Address& source, const Address& destination) {
    const bool ipv4 = destination.version == 4;
    const int made = socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (made < 0) return std::nullopt;
    const host::Descriptor probe(made, "socket");
    constexpr int address_preferences = 72, prefer_public = 2;  // RFC 5014: a temporary address does not last
    if (!ipv4) setsockopt(made, SOL_IPV6, address_preferences, &prefer_public, sizeof prefer_public);
    setsockopt(made, SOL_SOCKET, SO_MARK, &mark, sizeof mark);

    host::SocketAddress own(source, 0);
    host::SocketAddress peer(destination, nat_traversal_port);
    socklen_t size = sizeof own;
    int mtu = 0;
    socklen_t mtu_size = sizeof mtu;
    if ((source.valid() && bind(made, own.get(), own.size()) != 0) || connect(made, peer.get(), peer.size()) != 0 ||
        getsockname(made, own.get(), &size) != 0 ||
        getsockopt(made, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_MTU : IPV6_MTU, &mtu, &mtu_size) != 0) {
        return std::nullopt;
    }
    return Route{own.address(), static_cast<uint32_t>(mtu)};
}

}  // namespace egw::agent
