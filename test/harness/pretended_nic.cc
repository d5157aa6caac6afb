// Preloaded into a router, it makes DPDK take each TAP device for a PCI NIC whose largest MTU is $NIC_MTU.
// DPDK's own checks then apply, and the TAP's driver sets the kernel's MTU to the one that the port is given.
// With $NIC_REFUSES, the NIC offers that MTU and refuses any over 1500, as a virtual function may.
// With $NIC_RESET, the NIC resets when a file of that name appears.
#include <dlfcn.h>
#include <rte_bus.h>
#include <rte_ethdev.h>

#include <cstdio>
#include <string_view>
#include <thread>

#define REAL(function) \
    reinterpret_cast<decltype(&(function))>(dlsym(dlopen("librte_ethdev.so", RTLD_LAZY), #function))

int rte_eth_dev_info_get(uint16_t port, rte_eth_dev_info* device) {
    const int result = REAL(rte_eth_dev_info_get)(port, device);
    if (result != 0 || std::string_view(device->driver_name) != "net_tap") return result;
    device->driver_name = "net_pretended";
    device->if_index = 0;
    device->max_mtu = std::strtoul(getenv("NIC_MTU"), nullptr, 10);
    device->max_rx_pktlen = device->max_mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
    return 0;
}

int rte_eth_dev_set_mtu(uint16_t port, uint16_t mtu) {
    if (getenv("NIC_REFUSES") != nullptr && mtu > RTE_ETHER_MTU) return -EINVAL;
    return REAL(rte_eth_dev_set_mtu)(port, mtu);
}

int rte_eth_dev_callback_register(uint16_t port, rte_eth_event_type event, rte_eth_dev_cb_fn call, void* argument) {
    if (const char* file = getenv("NIC_RESET"); file != nullptr && event == RTE_ETH_EVENT_INTR_RESET) {
        std::thread([=] {
            while (std::remove(file) != 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
            call(port, event, argument, nullptr);
        }).detach();
    }
    return REAL(rte_eth_dev_callback_register)(port, event, call, argument);
}

const char* rte_bus_name(const rte_bus* /*bus*/) {
    return "pci";
}
