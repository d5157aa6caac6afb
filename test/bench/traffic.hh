// The benchmarks' packets, and their clock.
#pragma once

#include <rte_mbuf.h>
#include <x86intrin.h>

#include <chrono>
#include <random>
#include <stdexcept>

#include "dpdk/frame_pool.hh"
#include "wire/ip.hh"

namespace egw::bench {

constexpr uint32_t near_host = 0x0a010002;  // 10.1.0.2
constexpr uint32_t far_hosts = 0x0a800000;  // 10.128.0.0/9: flow n is to or from its nth address
constexpr uint32_t first_spi = 0x1000;
constexpr uint8_t filler = 0x5a;

inline MutableBytes bytes_in(const rte_mbuf* frame) {
    return {rte_pktmbuf_mtod(frame, uint8_t*), frame->data_len};
}

// An IPv4 packet, where a NIC would put it.
inline void fill(rte_mbuf* frame, uint32_t size, uint32_t source, uint32_t destination) {
    frame->data_off = RTE_PKTMBUF_HEADROOM + 14;
    frame->pkt_len = frame->data_len = size;
    memset(bytes_in(frame).data(), filler, size);
    const IpHeader header{
        {uint64_t{source} << 32, 0, 4}, {uint64_t{destination} << 32, 0, 4}, size, 0, protocol::udp};
    write_ip_header(bytes_in(frame), header, 0);
}

// A size of 0 stands for IMIX, which is 64, 576 and 1420 bytes as 7 to 4 to 1.
inline uint32_t pick_size(uint32_t size, std::minstd_rand& random) {
    if (size != 0) return size;
    const unsigned twelfth = random() % 12;
    return twelfth < 7 ? 64 : twelfth < 11 ? 576 : 1420;
}

// They last as long as the process.
inline std::vector<rte_mbuf*> make_frames(const char* name, unsigned count) {
    std::vector<rte_mbuf*> frames(count);
    rte_mempool* pool = dpdk::make_frame_pool(name, count, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
    if (pool == nullptr || rte_pktmbuf_alloc_bulk(pool, frames.data(), count) != 0)
        throw std::runtime_error("no buffers");
    return frames;
}

// The time-stamp counter, once all that came before is done.
inline uint64_t cycles_now() {
    _mm_lfence();
    const uint64_t now = __rdtsc();
    _mm_lfence();
    return now;
}

inline double cycles_in_a_nanosecond() {
    static const double rate = [] {
        using Clock = std::chrono::steady_clock;
        const Clock::time_point start = Clock::now();
        const uint64_t first = cycles_now();
        std::chrono::duration<double, std::nano> elapsed{};
        while (elapsed < std::chrono::milliseconds(20)) elapsed = Clock::now() - start;
        return static_cast<double>(cycles_now() - first) / elapsed.count();
    }();
    return rate;
}

}  // namespace egw::bench
