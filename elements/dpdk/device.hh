// What a DPDK device can do, and the state of its link.
#pragma once

#include <cstdint>

namespace egw::dpdk {

constexpr uint16_t max_mtu = 16000;

// Whether it is on a real bus.
bool is_nic(uint16_t id);

// The largest MTU that DPDK configures it with.
uint16_t largest_mtu(uint16_t id);

// 1500, or the largest if that is less.
uint16_t default_mtu(uint16_t id);

// The longest packet that its link may bring, whatever MTU we send with; or 0 if only that MTU says.
uint16_t receiving_mtu(uint16_t id);

// The number of pairs of a receive queue and a send queue that it has.
uint16_t most_queues(uint16_t id);

bool has_link(uint16_t id);

}  // namespace egw::dpdk
