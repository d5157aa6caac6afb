// The classic capture file format, pcap-savefile(5).
#pragma once

#include <cstdint>

namespace miniclick::pcap {

inline constexpr uint32_t microsecond_magic = 0xa1b2c3d4;
inline constexpr uint32_t nanosecond_magic = 0xa1b23c4d;
inline constexpr uint32_t pcapng_magic = 0x0a0d0d0a;

inline constexpr uint32_t ethernet_link = 1;
inline constexpr uint32_t raw_ip_link = 101;
inline constexpr uint32_t old_raw_ip_link = 12;

struct FileHeader {
    uint32_t magic;
    uint16_t major_version;
    uint16_t minor_version;
    uint32_t reserved[2];
    uint32_t snap_length;
    uint32_t link_type;
};

struct RecordHeader {
    uint32_t seconds;
    uint32_t fraction;
    uint32_t captured_length;
    uint32_t original_length;
};

}  // namespace miniclick::pcap
