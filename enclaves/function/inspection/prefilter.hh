// Finds which of many literals a text has. A few bytes of each are in a bit table, which rules out most places at
// the cost of a multiplication.
//
// Hyperscan would be faster, but its compiler does not fit an enclave, and its run-time library trusts the
// databases that it is given. Anyone can be the tenant of a fresh enclave, and would so run code of their own under
// our measurement.
#pragma once

#include <array>

#include "common/flat_map.hh"
#include "function/inspection/regex.hh"

namespace egw::function {

class Prefilter {
public:
    static constexpr size_t shortest = 2, longest = 32;  // of a literal

    // Its bytes must outlast this. If it is caseless, they are in lower case.
    struct Literal {
        uint32_t number;
        Bytes bytes;
        bool caseless;
    };

    struct Listener {
        virtual bool wants(uint32_t number) const = 0;
        virtual void on_found(uint32_t number) = 0;

    protected:
        ~Listener() = default;
    };

    explicit Prefilter(const std::vector<Literal>& literals);

    // It stops short if the budget runs out.
    void scan(Bytes text, Listener& listener, Budget& budget) const;

private:
    struct Entry {
        Literal literal;
        size_t offset;  // in it, of the bytes that are in the table
    };

    // For literals of at least `width + stride - 1` bytes: it reads `width` bytes at every `stride`.
    struct Pass {
        size_t width;
        size_t stride;
        unsigned shift = 0;
        std::vector<uint64_t> bits{};
        FlatMap<std::vector<Entry>> entries{};

        uint32_t gram(uint32_t word) const { return (word | 0x20202020) & ~uint32_t{0} >> (32 - 8 * width); }
        uint32_t place(uint32_t gram) const { return gram * 0x9e3779b1 >> shift; }
        void verify(uint32_t gram, Bytes text, size_t at, Listener& listener, Budget& budget) const;
    };

    std::array<Pass, 3> passes_{{{4, 4}, {4, 1}, {2, 1}}};
};

}  // namespace egw::function
