// A pool of buffers for frames.
#pragma once

#include <cstdint>

struct rte_mempool;

namespace egw::dpdk {

// As rte_pktmbuf_pool_create, and null if there is no memory.
rte_mempool* make_frame_pool(const char* name, unsigned count, unsigned cache, uint16_t data_room, int socket);

}  // namespace egw::dpdk
