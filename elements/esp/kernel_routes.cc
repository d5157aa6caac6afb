#include "esp/kernel_routes.hh"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#include <system_error>

namespace egw {

KernelRoutes::KernelRoutes(std::string interface)
    : interface_(std::move(interface)),
      socket_(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK), mnl_socket_close) {
    if (!socket_) throw std::system_error(errno, std::generic_category(), "cannot open a netlink socket");
}

// As `ip route get TO from FROM iif INTERFACE`. The kernel has answered by the time that the request is sent, with
// an error if it has no route or does not forward.
bool KernelRoutes::takes(const IpHeader& header) {
    alignas(nlmsghdr) char buffer[1024] = {};
    nlmsghdr* message = mnl_nlmsg_put_header(buffer);
    message->nlmsg_type = RTM_GETROUTE;
    message->nlmsg_flags = NLM_F_REQUEST;
    auto* route = static_cast<rtmsg*>(mnl_nlmsg_put_extra_header(message, sizeof(rtmsg)));
    route->rtm_family = header.version() == 4 ? AF_INET : AF_INET6;
    route->rtm_src_len = route->rtm_dst_len = header.source.bits();
    for (const auto& [attribute, address] : {std::pair{RTA_SRC, header.source}, {RTA_DST, header.destination}}) {
        uint8_t bytes[16];
        address.write({bytes, sizeof bytes}, 0);
        mnl_attr_put(message, attribute, address.bits() / 8, bytes);
    }
    const unsigned index = if_nametoindex(interface_.c_str());
    mnl_attr_put_u32(message, RTA_IIF, index);

    const std::lock_guard held(mutex_);
    return index != 0 && mnl_socket_sendto(socket_.get(), message, message->nlmsg_len) > 0 &&
           mnl_socket_recvfrom(socket_.get(), buffer, sizeof buffer) > 0 && message->nlmsg_type == RTM_NEWROUTE;
}

}  // namespace egw
