// The one encoding of our own messages: policies, the attested channel, and calls into EnclaveIKE.
//
//   integer, enum   its own width, big-endian      bool       one byte, 0 or 1
//   array           its items                      optional   a bool, then the value if true
//   vector, string  a 32-bit count, its items      struct     what its fields() lists, in order
//
// Reader and Writer also serve for IKE's messages, whose integers are big-endian too.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <tuple>

#include "wire/bytes.hh"

namespace egw {

// The bytes are not what their format says.
struct Malformed {};

inline void expect(bool well_formed) {
    if (!well_formed) throw Malformed();
}

class Reader {
public:
    explicit Reader(Bytes bytes) : rest_(bytes) {}

    bool done() const { return rest_.empty(); }
    Bytes rest() { return take(rest_.size()); }
    Bytes take(size_t count) {
        expect(count <= rest_.size());
        return std::exchange(rest_, rest_.from(count)).first(count);
    }

    template <typename Value>
    Value get() {
        Value value{};
        read(value);
        return value;
    }

private:
    template <typename Value>
    void read(Value& value) {
        if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
            uint64_t number = 0;
            for (const uint8_t byte : take(sizeof value)) number = number << 8 | byte;
            expect(!std::is_same_v<Value, bool> || number <= 1);
            value = static_cast<Value>(number);
        } else {
            std::apply([this](auto&... field) { (this->read(field), ...); }, value.fields());
        }
    }
    template <typename Item, size_t count>
    void read(std::array<Item, count>& items) {
        for (Item& item : items) read(item);
    }
    template <typename Value>
    void read(std::optional<Value>& value) {
        if (get<bool>()) value = get<Value>();
    }
    template <typename Item, typename Allocator>
    void read(std::vector<Item, Allocator>& items) {
        if constexpr (std::is_same_v<Item, uint8_t>) {
            read_bytes(items);
        } else {  // it grows only as items are read, so a false count costs nothing
            for (auto count = get<uint32_t>(); count != 0; --count) items.push_back(get<Item>());
            items.shrink_to_fit();
        }
    }
    void read(std::string& text) { read_bytes(text); }
    void read(Bytes& view) { view = take(get<uint32_t>()); }

    template <typename Container>
    void read_bytes(Container& container) {
        const auto bytes = get<Bytes>();
        container.assign(bytes.begin(), bytes.end());
    }

    Bytes rest_;
};

template <typename Container = Buffer>
class Writer {
public:
    Container finish() { return std::move(bytes_); }

    // With no count before them.
    Writer& raw(Bytes bytes) {
        bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
        return *this;
    }

    template <typename... Values>
    Writer& put(const Values&... values) {
        (write(values), ...);
        return *this;
    }

private:
    template <typename Value>
    void write(const Value& value) {
        if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
            for (size_t i = sizeof value; i-- != 0;) bytes_.push_back(static_cast<uint64_t>(value) >> 8 * i);
        } else {
            std::apply([this](const auto&... field) { this->put(field...); }, const_cast<Value&>(value).fields());
        }
    }
    template <typename Item, size_t count>
    void write(const std::array<Item, count>& items) {
        for (const Item& item : items) write(item);
    }
    template <typename Value>
    void write(const std::optional<Value>& value) {
        write(value.has_value());
        if (value) write(*value);
    }
    template <typename Item, typename Allocator>
    void write(const std::vector<Item, Allocator>& items) {
        if constexpr (std::is_same_v<Item, uint8_t>) {
            write(Bytes(items));
        } else {
            write(static_cast<uint32_t>(items.size()));
            for (const Item& item : items) write(item);
        }
    }
    void write(const std::string& text) { write(text_bytes(text)); }
    void write(const Bytes& bytes) { put(static_cast<uint32_t>(bytes.size())).raw(bytes); }

    Container bytes_;
};

template <typename Container = Buffer, typename... Values>
Container encode(const Values&... values) {
    return Writer<Container>().put(values...).finish();
}

// Any Bytes in the result point into `bytes`.
template <typename Value>
Value decode(Bytes bytes) {
    Reader reader(bytes);
    auto value = reader.get<Value>();
    expect(reader.done());
    return value;
}

template <typename Container = Buffer, typename... Parts>
Container join(const Parts&... parts) {
    Writer<Container> writer;
    (writer.raw(parts), ...);
    return writer.finish();
}

}  // namespace egw
