#include "function/inspection/matcher.hh"

#include "function/inspection/http.hh"
#include "wire/record.hh"

namespace egw::function {
namespace {

constexpr Budget test_cost = 16;

// Where the first match that lies within [from, to) begins.
std::optional<size_t> find_content(const Test& test, Bytes text, int64_t from, int64_t to, Budget& budget) {
    const Bytes pattern = test.pattern;
    const int64_t last = std::min<int64_t>(to, text.size()) - static_cast<int64_t>(pattern.size());
    const uint8_t fold = test.options != 0 && pattern[0] >= 'a' && pattern[0] <= 'z' ? 0x20 : 0;
    const uint8_t first = pattern[0];
    const uint8_t* const bytes = text.data();
    for (int64_t at = std::max<int64_t>(from, 0); at <= last && budget >= 0; ++at) {
        const int64_t start = at;
        while (at <= last && (bytes[at] | fold) != first) ++at;
        budget -= at - start;
        if (at > last) break;
        size_t length = 1;
        while (length < pattern.size() &&
               (test.options != 0 ? lower(bytes[at + length]) : bytes[at + length]) == pattern[length])
            ++length;
        budget -= 1 + length;
        if (length == pattern.size()) return at;
    }
    return std::nullopt;
}

// Reads the number at `at`, and moves that past it.
std::optional<uint32_t> read_number(const Test& test, Bytes text, int64_t& at) {
    if (at < 0 || at + (test.base == 0 ? test.size : 1) > static_cast<int64_t>(text.size())) return std::nullopt;
    const Bytes bytes = text.slice(at, std::min<size_t>(test.size, text.size() - at));
    uint64_t value = 0;
    if (test.base == 0) {
        for (size_t i = 0; i < bytes.size(); ++i)
            value = value << 8 | bytes[test.little_endian ? bytes.size() - 1 - i : i];
        at += bytes.size();
    } else {
        char digits[16] = {};
        memcpy(digits, bytes.data(), bytes.size());
        char* end = nullptr;
        value = strtoull(digits, &end, test.base);
        if (end == digits || value > UINT32_MAX) return std::nullopt;
        at += end - digits;
    }
    return test.mask != 0 ? (value & test.mask) >> __builtin_ctz(test.mask) : value;
}

bool relates(Test::Relation relation, uint32_t value, uint32_t operand) {
    switch (relation) {
        case Test::Relation::less:
            return value < operand;
        case Test::Relation::greater:
            return value > operand;
        case Test::Relation::shares_bits:
            return (value & operand) != 0;
        case Test::Relation::differs:
            return value != operand;
        default:
            return value == operand;
    }
}

class Matching {
public:
    enum class Result { match, miss, all_refused };

    Matching(const std::vector<Test>& tests, const Areas& areas, Budget& budget)
        : tests_(tests), areas_(areas), budget_(budget) {}

    Result from(size_t index) {
        if (index == tests_.size()) return Result::match;
        const Test& test = tests_[index];
        std::optional<Bytes> text = areas_[test.area];
        if (text && !test.field.empty()) {
            budget_ -= text->size();
            const std::optional<Text> value = find_field(as_text(*text), test.field);
            text = value ? std::optional(text_bytes(*value)) : std::nullopt;
        }
        if (!text) return Result::all_refused;

        int64_t& cursor = cursors_[static_cast<size_t>(test.area)];
        const int64_t before = cursor;
        for (int64_t next = 0, tries = 0; (budget_ -= test_cost) >= 0; ++tries) {
            const bool holds = apply(test, *text, test.relative ? before : 0, cursor, next) != test.negated;
            if (test.negated) cursor = before;
            const Result result = holds                      ? from(index + 1)
                                  : tries == 0 && test.final ? Result::all_refused
                                                             : Result::miss;
            cursor = before;
            if (result != Result::miss || !holds || !test.retry) return result;
        }
        return Result::all_refused;
    }

private:
    int64_t value_of(const Operand& amount) const {
        return amount.variable != 0 ? variables_[amount.variable] : amount.value;
    }

    // `next` is where a retry is to look from.
    bool apply(const Test& test, Bytes text, int64_t base, int64_t& cursor, int64_t& next) {
        const auto size = static_cast<int64_t>(text.size());
        const int64_t extent = value_of(test.extent);
        int64_t at = base + value_of(test.offset);
        if (test.kind == Test::Kind::content) {
            const auto found =
                find_content(test, text, std::max(at, next), extent < 0 ? size : at + extent, budget_);
            if (found) next = *found + 1, cursor = *found + test.pattern.size();
            return found.has_value();
        }
        if (test.kind == Test::Kind::pcre) {
            const auto end =
                base + next <= size ? test.regex->search(text.from(base), next, budget_) : std::nullopt;
            if (end) next = std::max<int64_t>(*end, next + 1), cursor = base + *end;
            return end.has_value();
        }
        if (test.kind == Test::Kind::data_at) return at >= 0 && at < size;
        if (test.kind == Test::Kind::length) return at <= size && size - base <= extent;

        const std::optional<uint32_t> read = read_number(test, text, at);
        if (!read) return test.negated;  // so that it fails either way
        if (test.kind == Test::Kind::byte_test) return relates(test.relation, *read, extent);
        const int64_t number =
            (int64_t{*read} * test.factor + test.alignment - 1) / test.alignment * test.alignment;
        if (test.kind == Test::Kind::byte_extract) {
            variables_[test.variable] = number;
        } else {
            at = (test.origin == Test::Origin::start ? 0
                  : test.origin == Test::Origin::end ? size
                                                     : at) +
                 number + extent;
        }
        cursor = at;
        return at >= 0 && at <= size;
    }

    const std::vector<Test>& tests_;
    const Areas& areas_;
    Budget& budget_;
    std::array<int64_t, area_count> cursors_{};
    std::array<int64_t, limits::rule_variables + 1> variables_{};
};

}  // namespace

void Test::prepare() {
    constexpr int64_t most = int64_t{1} << 32;
    expect(kind <= Kind::length && area < Area::count && alignment != 0 && factor <= 0xffff);
    expect(std::max({offset.variable, extent.variable, variable}) <= limits::rule_variables);
    expect(std::max(offset.value, extent.value) <= most && std::min(offset.value, extent.value) >= -most);
    expect(base == 0 ? size <= 4 : size != 0 && size <= 10 && base <= 16);
    expect(kind != Kind::content || !pattern.empty());
    if (kind == Kind::pcre) regex = std::make_shared<Regex>(pattern, options, factor);
}

bool matches(const std::vector<Test>& tests, const Areas& areas, Budget& budget) {
    return Matching(tests, areas, budget).from(0) == Matching::Result::match && budget >= 0;
}

}  // namespace egw::function
