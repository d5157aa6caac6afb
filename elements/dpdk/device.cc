#include "dpdk/device.hh"

#include <net/if.h>
#include <rte_bus.h>
#include <rte_ethdev.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "host/descriptor.hh"

namespace egw::dpdk {
namespace {

constexpr uint16_t jumbo_mtu = 9216;
constexpr uint16_t gve_buffer_mtu = 2028;  // its driver takes each further 2 KB of a frame for another frame

rte_eth_dev_info information_on(uint16_t id) {
    rte_eth_dev_info device{};
    if (const int result = rte_eth_dev_info_get(id, &device); result != 0)
        throw std::runtime_error("port " + std::to_string(id) + " cannot be queried: " + rte_strerror(-result));
    return device;
}

// Nothing if the interface is gone.
std::optional<ifreq> ask_kernel(unsigned index, unsigned long request) {
    const host::Descriptor asking(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
    ifreq answer{};
    if (if_indextoname(index, answer.ifr_name) == nullptr || ioctl(asking.get(), request, &answer) != 0) return {};
    return answer;
}

}  // namespace

bool is_nic(uint16_t id) {
    return std::string_view(rte_bus_name(rte_dev_bus(information_on(id).device))) != "vdev";
}

// A driver gives a limit on the MTU, on the frame, or on both.
uint16_t largest_mtu(uint16_t id) {
    const rte_eth_dev_info device = information_on(id);
    const bool mtu_decides = device.max_mtu != UINT16_MAX && device.max_rx_pktlen > device.max_mtu;
    const uint32_t by_frame = device.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;
    return std::min<uint32_t>({mtu_decides ? device.max_mtu : by_frame, device.max_mtu, max_mtu});
}

uint16_t default_mtu(uint16_t id) {
    return std::min<uint16_t>(RTE_ETHER_MTU, largest_mtu(id));
}

uint16_t receiving_mtu(uint16_t id) {
    const rte_eth_dev_info device = information_on(id);
    const std::string_view driver = device.driver_name;
    if (driver == "net_tap") return jumbo_mtu;  // the kernel's MTU can be raised once the device is there
    if (!is_nic(id)) return 0;
    if (driver == "net_gve") return std::min(largest_mtu(id), gve_buffer_mtu);
    const auto shared = ask_kernel(device.if_index, SIOCGIFMTU);  // mlx4 and mlx5 leave the kernel its interface
    return shared ? std::min<int>(largest_mtu(id), shared->ifr_mtu) : largest_mtu(id);
}

uint16_t most_queues(uint16_t id) {
    rte_eth_dev_info device{};
    return rte_eth_dev_info_get(id, &device) == 0 ? std::min(device.max_rx_queues, device.max_tx_queues) : 0;
}

// The af_packet driver says that its link is up for as long as it runs.
bool has_link(uint16_t id) {
    rte_eth_dev_info device{};
    if (rte_eth_dev_info_get(id, &device) != 0) return false;
    if (device.if_index != 0) {
        const auto kernel = ask_kernel(device.if_index, SIOCGIFFLAGS);
        if (!kernel || (kernel->ifr_flags & IFF_RUNNING) == 0) return false;
    }
    rte_eth_link link{};
    const int result = rte_eth_link_get_nowait(id, &link);
    return result == -ENOTSUP || (result == 0 && link.link_status == RTE_ETH_LINK_UP);
}

}  // namespace egw::dpdk
