// An IP address and a port, as the kernel's sockets take and give them.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "wire/address.hh"

namespace egw::host {

class SocketAddress {
public:
    SocketAddress() = default;
    SocketAddress(const Address& address, uint16_t port) {
        ipv6_.sin6_family = address.version == 4 ? AF_INET : AF_INET6;
        ipv6_.sin6_port = htons(port);  // the family and the port are in the same place for IPv4
        address.write({reinterpret_cast<uint8_t*>(this), sizeof *this}, offset());
    }

    sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
    socklen_t size() const { return is_ipv4() ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }

    uint16_t port() const { return ntohs(ipv6_.sin6_port); }
    Address address() const {
        const Bytes bytes(reinterpret_cast<const uint8_t*>(this), sizeof *this);
        return is_ipv4() ? Address::read_ipv4(bytes, offset()) : Address::read_ipv6(bytes, offset());
    }

private:
    bool is_ipv4() const { return ipv6_.sin6_family == AF_INET; }
    size_t offset() const {
        return is_ipv4() ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr);
    }

    sockaddr_in6 ipv6_{};
};

}  // namespace egw::host
