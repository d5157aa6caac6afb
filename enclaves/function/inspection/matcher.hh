// The payload options of a Snort rule, tried in order. When one fails, an earlier one is tried further on.
#pragma once

#include <array>

#include "function/inspection/areas.hh"
#include "function/inspection/regex.hh"
#include "function/inspection/transform.hh"

namespace egw::function {

struct Operand {
    int64_t value = 0;
    uint8_t variable = 0;  // if not 0, the number of the one that stands in for the value

    auto fields() { return std::tie(value, variable); }
};

struct Test {
    enum class Kind : uint8_t { content, pcre, byte_test, byte_jump, byte_extract, data_at, length, transform };
    enum class Relation : uint8_t { equal, less, greater, shares_bits, differs };
    enum class Origin : uint8_t { number, start, end };  // of a jump

    Kind kind = Kind::content;
    Area area = Area::raw;
    std::string field;  // of the header, if only that is meant
    bool negated = false;
    bool relative = false;
    bool retry = false;  // a later test depends on where this one matches
    bool final = false;  // if it fails, no retry of an earlier one can help
    Operand offset;
    Operand extent;  // content: depth or within, or below 0 for all; byte_test: the operand; byte_jump:
                     // post_offset; length: the most, with the least as `offset`
    Buffer pattern;
    uint32_t options = 0;  // content: 1 if caseless, and then its pattern is in lower case; pcre: PCRE2's;
                           // transform: which

    // For reading a number.
    uint8_t size = 0;
    uint8_t base = 0;  // 0 if it is binary
    bool little_endian = false;
    uint8_t alignment = 1;
    uint32_t mask = 0;
    uint32_t factor = 1;  // pcre: the longest repeat
    Relation relation = Relation::equal;
    Origin origin = Origin::number;
    uint8_t variable = 0;  // to set

    std::shared_ptr<Regex> regex;
    bool needs_whole_body = false;  // any later byte of the body may make it fail

    auto fields() {
        return std::tie(kind, area, field, negated, relative, retry, final, offset, extent, pattern, options, size,
                        base, little_endian, alignment, mask, factor, relation, origin, variable);
    }

    void prepare();  // once it has been read; throws Malformed
};

enum class Match : uint8_t {
    no,      // also if the budget has run out, or if the answer lies in bytes that have not come or have gone
    so_far,  // but for the tests that need the whole body, which has not ended
    yes,
};

// A test that needs the whole body is taken to hold in the body's gap. The caller must have seen to that, with
// `body_refutes`, before those bytes went.
Match match(const std::vector<Test>& tests, Areas& areas, Budget& budget);

// Whether one of the tests that need the whole body fails on what is here. A relative one is tried only if the rule
// has matched so far, and then on what has come since the body had the size `matched_at`.
bool body_refutes(const std::vector<Test>& tests, Areas& areas, std::optional<int64_t> matched_at, Budget& budget);

}  // namespace egw::function
