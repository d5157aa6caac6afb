// IPv4 and IPv6 addresses as one type.
#pragma once

#include <tuple>

#include "wire/bytes.hh"

namespace egw {

// The bits are left-aligned, so one prefix mask serves both versions.
struct Address {
    uint64_t high = 0;
    uint64_t low = 0;
    uint64_t version = 0;  // 4, 6, or 0 for no address; this wide so that there is no padding

    auto fields() { return std::tie(high, low, version); }

    static Address read_ipv4(Bytes bytes, size_t offset) { return {uint64_t{bytes.u32(offset)} << 32, 0, 4}; }
    static Address read_ipv6(Bytes bytes, size_t offset) { return {bytes.u64(offset), bytes.u64(offset + 8), 6}; }

    void write(MutableBytes bytes, size_t offset) const {
        if (version == 4) {
            bytes.set_u32(offset, high >> 32);
        } else {
            bytes.set_u64(offset, high);
            bytes.set_u64(offset + 8, low);
        }
    }

    unsigned bits() const { return version == 4 ? 32 : 128; }

    Address prefix(unsigned length) const {
        const auto mask = [](unsigned ones) { return ones >= 64 ? ~uint64_t{0} : ~(~uint64_t{0} >> ones); };
        return {high & mask(length), length > 64 ? low & mask(length - 64) : 0, version};
    }

    bool has_prefix(const Address& other, unsigned length) const {
        if (version != other.version) return false;
        if (length <= 64) return length == 0 || (high ^ other.high) >> (64 - length) == 0;
        return high == other.high && (low ^ other.low) >> (128 - length) == 0;
    }

    // For IPv4 also the reserved and broadcast addresses above it.
    bool multicast() const { return version == 4 ? high >> 60 >= 0xe : high >> 56 == 0xff; }

    // The IPv4 address that is `count` higher.
    constexpr Address plus(uint32_t count) const { return {high + (uint64_t{count} << 32), low, version}; }

    bool valid() const { return (version == 4 || version == 6) && prefix(bits()) == *this; }

    bool operator==(const Address& other) const {
        return high == other.high && low == other.low && version == other.version;
    }
    bool operator!=(const Address& other) const { return !(*this == other); }
    bool operator<(const Address& other) const {
        return std::tie(version, high, low) < std::tie(other.version, other.high, other.low);
    }
};

}  // namespace egw
