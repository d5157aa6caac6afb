#include "dpdk/frame_pool.hh"

#include <rte_ethdev.h>

#include <algorithm>

#include "dpdk/port.hh"

namespace egw::dpdk {
namespace {

bool uses_dma(uint16_t id) {
    rte_eth_dev_info device{};
    return is_nic(id) || rte_eth_dev_info_get(id, &device) != 0 ||
           std::string_view(device.driver_name) == "net_af_xdp";
}

}  // namespace

// For DMA, DPDK lets no buffer cross a page. With small pages each then takes a page of its own, and all start at
// the same place in one, so their headers compete for a few sets of the cache.
rte_mempool* make_frame_pool(const char* name, unsigned count, unsigned cache, uint16_t data_room, int socket) {
    if (rte_eal_has_hugepages() != 0 || std::ranges::any_of(all_ports(), uses_dma))
        return rte_pktmbuf_pool_create(name, count, cache, 0, data_room, socket);
    return rte_mempool_create(name, count, sizeof(rte_mbuf) + data_room, cache, sizeof(rte_pktmbuf_pool_private),
                              rte_pktmbuf_pool_init, nullptr, rte_pktmbuf_init, nullptr, socket,
                              RTE_MEMPOOL_F_NO_IOVA_CONTIG);
}

}  // namespace egw::dpdk
