// The payload options of a Snort rule, tried in order. When one fails, an earlier one is tried further on.
#pragma once

#include <array>

#include "function/inspection/regex.hh"
#include "function/inspection/text.hh"

namespace egw::function {

// Snort calls them buffers. The first is the payload or the stream, and the rest are HTTP's.
enum class Area : uint8_t {
    raw,
    method,
    uri,
    raw_uri,
    header,
    raw_header,
    cookie,
    status_code,
    status_message,
    client_body,
    file_data,
    form,  // the client's body, as Snort 3 has it: decoded like a query
    count
};
constexpr size_t area_count = static_cast<size_t>(Area::count);

// An area that is absent fails every test, even one that is negated.
struct Areas : std::array<std::optional<Bytes>, area_count> {
    std::optional<Bytes>& operator[](Area area) { return at(static_cast<size_t>(area)); }
    const std::optional<Bytes>& operator[](Area area) const { return at(static_cast<size_t>(area)); }
};

struct Operand {
    int64_t value = 0;
    uint8_t variable = 0;  // if not 0, the number of the one that stands in for the value

    auto fields() { return std::tie(value, variable); }
};

struct Test {
    enum class Kind : uint8_t { content, pcre, byte_test, byte_jump, byte_extract, data_at, length };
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
    uint32_t options = 0;  // content: 1 if caseless, and then its pattern is in lower case; pcre: PCRE2's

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

    auto fields() {
        return std::tie(kind, area, field, negated, relative, retry, final, offset, extent, pattern, options, size,
                        base, little_endian, alignment, mask, factor, relation, origin, variable);
    }

    void prepare();  // once it has been read; throws Malformed
};

// False also if the budget has run out.
bool matches(const std::vector<Test>& tests, const Areas& areas, Budget& budget);

}  // namespace egw::function
