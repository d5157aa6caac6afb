// Finds which of many literals a text has. A few bytes of each are in a table, which rules out most places at the
// cost of one look-up. Long literals need that look-up only at every fourth byte.
//
// Hyperscan would be faster, but its compiler does not fit an enclave, and its run-time library trusts the
// databases that it is given. Anyone can be the tenant of a fresh enclave, and would so run code of their own under
// our measurement.
#pragma once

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

    void add(const Literal& literal, size_t offset, size_t width);
    void add_long(const std::vector<Literal>& literals);
    void add_short(const Literal& literal);

    void scan_long(Bytes text, Listener& listener, Budget& budget) const;
    void scan_short(Bytes text, Listener& listener, Budget& budget) const;
    void verify(Bytes text, size_t at, size_t width, Listener& listener, Budget& budget) const;

    FlatMap<std::vector<Entry>> entries_;  // by gram: a few bytes of the literal, with their case folded

    // For long literals: a bit for the hash of each gram of eight bytes that may lie at a multiple of four.
    std::vector<uint64_t> bits_;
    unsigned shift_ = 54;

    // Shift-or, for the others. They are in eight classes. For a pair of bytes, bit `8 * n + class` is clear if the
    // pair may come 3 - n bytes after the gram of a literal in that class begins.
    std::vector<uint32_t> pairs_;
};

}  // namespace egw::function
