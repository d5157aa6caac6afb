// The one type through which packet bytes are read and written.
#pragma once

#include <string.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

namespace egw {

// Keeps a rare branch off the fast path. The name is in brackets because Click and DPDK have a macro like it.
constexpr bool(unlikely)(bool condition) {
    return __builtin_expect(condition, false);
}

// A parser checks sizes before it reads. If it forgets, the access traps instead of straying.
template <typename Byte>
class ByteView {
public:
    ByteView() = default;
    ByteView(Byte* data, size_t size) : data_(data), size_(size) {}

    // Of another view, an array or a vector, which must outlast it.
    template <typename Other,
              typename = std::enable_if_t<std::is_convertible_v<decltype(std::declval<Other&>().data()), Byte*>>>
    ByteView(Other&& other)  // NOLINT(bugprone-forwarding-reference-overload): it copies as they would
        : data_(other.data()), size_(other.size()) {}

    Byte* data() const { return data_; }
    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    Byte* begin() const { return data_; }
    Byte* end() const { return data_ + size_; }

    ByteView slice(size_t offset, size_t count) const { return {at(offset, count), count}; }
    ByteView first(size_t count) const { return slice(0, count); }
    ByteView from(size_t offset) const { return slice(offset, size_ - offset); }
    ByteView last(size_t count) const { return slice(size_ - count, count); }

    Byte& operator[](size_t offset) const { return *at(offset, 1); }

    // Integers are in network byte order.
    uint16_t u16(size_t offset) const { return __builtin_bswap16(load<uint16_t>(offset)); }
    uint32_t u32(size_t offset) const { return __builtin_bswap32(load<uint32_t>(offset)); }
    uint64_t u64(size_t offset) const { return __builtin_bswap64(load<uint64_t>(offset)); }
    void set_u16(size_t offset, uint16_t value) const { store(offset, __builtin_bswap16(value)); }
    void set_u32(size_t offset, uint32_t value) const { store(offset, __builtin_bswap32(value)); }
    void set_u64(size_t offset, uint64_t value) const { store(offset, __builtin_bswap64(value)); }

    // And these, in the CPU's own order, are for copying, comparing and summing.
    template <typename Integer>
    Integer load(size_t offset) const {
        Integer value;
        __builtin_memcpy(&value, at(offset, sizeof value), sizeof value);
        return value;
    }
    template <typename Integer>
    void store(size_t offset, Integer value) const {
        __builtin_memcpy(at(offset, sizeof value), &value, sizeof value);
    }

    void set(size_t offset, ByteView<const uint8_t> source) const {
        __builtin_memcpy(at(offset, source.size()), source.data(), source.size());
    }

private:
    Byte* at(size_t offset, size_t count) const {
        if (offset > size_ || count > size_ - offset) __builtin_trap();
        return data_ + offset;
    }

    Byte* data_ = nullptr;
    size_t size_ = 0;
};

using Bytes = ByteView<const uint8_t>;
using MutableBytes = ByteView<uint8_t>;
using Buffer = std::vector<uint8_t>;

inline Buffer copy_of(Bytes bytes) {
    return {bytes.begin(), bytes.end()};
}

// Not for secrets: its time depends on the content.
inline bool same(Bytes one, Bytes other) {
    return one.size() == other.size() && (one.empty() || memcmp(one.data(), other.data(), one.size()) == 0);
}

template <typename Text>
Bytes text_bytes(const Text& text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

}  // namespace egw
