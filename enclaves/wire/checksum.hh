// The Internet checksum (RFC 1071) and its incremental update (RFC 1624).
#pragma once

#include "wire/address.hh"

namespace egw {

class Checksum {
public:
    Checksum() = default;
    explicit Checksum(uint64_t sum) : sum_(sum) {}

    // Goes on from a checksum field, so that some of what it covers can be replaced.
    static Checksum resume(uint16_t field) { return Checksum().add(static_cast<uint16_t>(~field)); }

    Checksum& add(uint32_t value) {
        sum_ += value;
        return *this;
    }

    // Only the last bytes added may be odd in number.
    Checksum& add(Bytes bytes) {
        size_t offset = 0;
        for (; offset + 4 <= bytes.size(); offset += 4) add(bytes.u32(offset));
        for (; offset < bytes.size(); ++offset) add(offset % 2 == 0 ? bytes[offset] << 8 : bytes[offset]);
        return *this;
    }

    Checksum& add(const Address& address) {
        return add(address.high >> 32).add(address.high).add(address.low >> 32).add(address.low);
    }

    template <typename Covered>
    Checksum& remove(const Covered& covered) {
        return add(Checksum().add(covered).field());
    }

    // The value for the checksum field. It is zero if what was added held a correct field.
    uint16_t field() const {
        // Adding a number to itself rotated by half leaves the halves' end-around sum in the top half.
        const auto half = static_cast<uint32_t>((sum_ + (sum_ << 32 | sum_ >> 32)) >> 32);
        return ~((half + (half << 16 | half >> 16)) >> 16);
    }

    // UDP spells a computed zero as all ones (RFC 768).
    uint16_t udp_field() const { return field() == 0 ? 0xffff : field(); }

private:
    uint64_t sum_ = 0;
};

}  // namespace egw
