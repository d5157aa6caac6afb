#include "function/inspection/matcher.hh"

#include "function/inspection/http_normalise.hh"
#include "function/inspection/literal.hh"
#include "wire/record.hh"

namespace egw::function {
namespace {

constexpr Budget test_cost = 16;
constexpr int64_t no_end = int64_t{1} << 62;

// A test's answer, before any negation.
enum class Truth : uint8_t { no, yes, unknown };

// The two runs of an area's bytes, each with its place in the area.
std::array<std::pair<int64_t, Bytes>, 2> runs_of(const AreaText& text) {
    return {{{0, text.start}, {text.origin, text.rest}}};
}

// Where the first match that lies within [from, to) begins.
std::optional<int64_t> find_content(const Test& test, const AreaText& text, int64_t from, int64_t to,
                                    Budget& budget) {
    for (const auto& [origin, run] : runs_of(text)) {
        const int64_t first = std::max<int64_t>(from - origin, 0);
        const int64_t end = std::min<int64_t>(to - origin, run.size());
        if (first >= end) continue;
        if (const auto found = find_literal(run.slice(first, end - first), test.pattern, test.options != 0, budget))
            return origin + first + static_cast<int64_t>(*found);
    }
    return std::nullopt;
}

// Where the first match ends. The subject starts at `base`, and the search at `from`. After the gap, the search
// starts a byte late, so that nothing takes that place for the subject's start.
std::optional<int64_t> find_pcre(const Test& test, const AreaText& text, int64_t base, int64_t from,
                                 Budget& budget) {
    for (const auto& [origin, run] : runs_of(text)) {
        const int64_t first = std::max(base, origin);
        const int64_t start = std::max(from, first + (first != base));
        const int64_t end = origin + static_cast<int64_t>(run.size());
        const bool is_last = origin == text.origin && run.size() == text.rest.size();
        if (start > end || (!is_last && run.empty()) || (first != base && test.regex->anchored())) continue;
        const Regex::End ending = is_last && !text.open ? Regex::End::final : Regex::End::open;
        if (const auto found = test.regex->search(run.from(first - origin), start - first, ending, budget))
            return first + static_cast<int64_t>(*found);
    }
    return std::nullopt;
}

// From this place to the end of its run; nothing if the place is in the gap, or outside.
std::optional<Bytes> bytes_at(const AreaText& text, int64_t at) {
    if (at >= text.origin)
        return at <= text.size() ? std::optional(text.rest.from(at - text.origin)) : std::nullopt;
    return at >= 0 && at < static_cast<int64_t>(text.start.size()) ? std::optional(text.start.from(at))
                                                                   : std::nullopt;
}

// Reads the number at `at`, and moves that past it.
std::optional<uint32_t> read_number(const Test& test, const AreaText& text, int64_t& at) {
    const std::optional<Bytes> run = bytes_at(text, at);
    const bool may_be_short = test.base != 0 && at >= text.origin && !text.open;
    if (!run || run->size() < (may_be_short ? 1 : test.size)) return std::nullopt;
    const Bytes bytes = run->first(std::min<size_t>(test.size, run->size()));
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

    Matching(const std::vector<Test>& tests, Areas& areas, Budget& budget)
        : tests_(tests), areas_(areas), budget_(budget) {}

    Result from(size_t index) {
        if (index == tests_.size()) return Result::match;
        const Test& test = tests_[index];
        const std::optional<AreaText> text = text_for(test);
        if (!text) return test.area == Area::transformed ? Result::miss : Result::all_refused;
        if (test.kind == Test::Kind::transform) return through_transform(index, *text);

        int64_t& cursor = cursors_[static_cast<size_t>(test.area)];
        const int64_t before = cursor;
        for (int64_t next = 0, tries = 0; (budget_ -= test_cost) >= 0; ++tries) {
            const Truth truth = apply(test, *text, test.relative ? before : 0, cursor, next);
            const bool holds = truth == (test.negated ? Truth::no : Truth::yes);
            if (test.negated) cursor = before;
            const Result result = holds                      ? from(index + 1)
                                  : tries == 0 && test.final ? Result::all_refused
                                                             : Result::miss;
            cursor = before;
            if (result != Result::miss || !holds || !test.retry) return result;
        }
        return Result::all_refused;
    }

    bool only_so_far() const { return only_so_far_; }

private:
    int64_t value_of(const Operand& amount) const {
        return amount.variable != 0 ? variables_[amount.variable] : amount.value;
    }

    std::optional<AreaText> text_for(const Test& test) {
        const std::optional<AreaText> text =
            test.area == Area::transformed ? transformed_ : areas_.text_of(test.area);
        if (!text || test.field.empty()) return text;
        budget_ -= text->rest.size();
        const std::optional<Text> value = find_field(as_text(text->rest), test.field);
        return value ? std::optional(AreaText{text_bytes(*value)}) : std::nullopt;
    }

    Result on_transformed(size_t index, const AreaText& text) {
        int64_t& cursor = cursors_[static_cast<size_t>(Area::transformed)];
        const std::optional<AreaText> text_before = std::exchange(transformed_, text);
        const int64_t cursor_before = std::exchange(cursor, 0);
        const Result result = from(index + 1);
        transformed_ = text_before;
        cursor = cursor_before;
        return result;
    }

    __attribute__((noinline)) Result through_transform(size_t index, const AreaText& text) {
        const Test& test = tests_[index];
        const auto transform = static_cast<Transform>(test.options);
        if (transform == Transform::each_line) {
            Result result = Result::miss;
            for (Text rest = as_text(text.rest); !rest.empty() && result == Result::miss;)
                result = on_transformed(index, {text_bytes(trimmed(take_until(rest, '\n')))});
            return result;
        }
        AreaText input = text;
        if (transform == Transform::base64_decode) {
            const int64_t base = test.relative ? cursors_[static_cast<size_t>(test.area)] : 0;
            const Bytes run = bytes_at(text, base + value_of(test.offset)).value_or(Bytes());
            input = {run.first(std::min<uint64_t>(run.size(), value_of(test.extent)))};
        }
        budget_ -= test_cost + 2 * (input.start.size() + input.rest.size());
        if (budget_ < 0) return Result::all_refused;
        const std::string start = transformed(transform, as_text(input.start));
        const std::string rest = transformed(transform, as_text(input.rest));
        if (rest.empty() && transform == Transform::base64_decode) return Result::miss;
        if (input.origin == 0) return on_transformed(index, {text_bytes(rest), 0, {}, input.open});
        const int64_t origin = std::max<int64_t>(input.origin, start.size() + 1);
        return on_transformed(index, {text_bytes(rest), origin, text_bytes(start), input.open});
    }

    // For a search that has found nothing in what is here of [from, to).
    Truth absent(const Test& test, const AreaText& text, int64_t from, int64_t to) {
        const bool in_gap = text.origin != 0 && from < text.origin && to > static_cast<int64_t>(text.start.size());
        const bool to_come = text.open && to > text.size();
        if (!in_gap && !to_come) return Truth::no;
        if (!test.needs_whole_body || (in_gap && test.relative)) return Truth::unknown;
        only_so_far_ |= to_come;
        return Truth::no;
    }

    Truth apply_pcre(const Test& test, const AreaText& text, int64_t base, int64_t& cursor, int64_t& next) {
        if (const auto end = find_pcre(test, text, base, std::max(base, next), budget_)) {
            next = std::max(*end, std::max(base, next) + 1);
            cursor = *end;
            return Truth::yes;
        }
        if (!test.negated || !test.regex->anchored()) return absent(test, text, base, no_end);
        if (base >= text.origin && !text.open) return Truth::no;
        const std::optional<Bytes> run = bytes_at(text, base);
        return run && !test.regex->search(*run, 0, Regex::End::may_match_on, budget_) ? Truth::no : Truth::unknown;
    }

    Truth apply_length(const Test& test, const AreaText& text, int64_t least, int64_t most) {
        if (text.size() > most) return Truth::no;
        if (!text.open || (most >= limits::any_length && text.size() >= least))
            return text.size() >= least ? Truth::yes : Truth::no;
        if (!test.needs_whole_body) return Truth::unknown;
        only_so_far_ = true;
        return test.negated ? Truth::no : Truth::yes;
    }

    // `next` is where a retry is to look from.
    Truth apply(const Test& test, const AreaText& text, int64_t base, int64_t& cursor, int64_t& next) {
        const int64_t extent = value_of(test.extent);
        int64_t at = base + value_of(test.offset);
        if (test.kind == Test::Kind::content) {
            const int64_t to = extent < 0 ? no_end : at + extent;
            const std::optional<int64_t> found = find_content(test, text, std::max(at, next), to, budget_);
            if (!found) return absent(test, text, at, to);
            next = *found + 1;
            cursor = *found + static_cast<int64_t>(test.pattern.size());
            return Truth::yes;
        }
        if (test.kind == Test::Kind::pcre) return apply_pcre(test, text, base, cursor, next);
        if (test.kind == Test::Kind::length) return apply_length(test, text, at, base + extent);
        if (test.kind == Test::Kind::data_at)
            return at >= text.size() && text.open ? Truth::unknown
                   : at >= 0 && at < text.size()  ? Truth::yes
                                                  : Truth::no;

        const std::optional<uint32_t> read = read_number(test, text, at);
        if (!read) return Truth::unknown;
        if (test.kind == Test::Kind::byte_test)
            return relates(test.relation, *read, extent) ? Truth::yes : Truth::no;
        const int64_t number =
            (int64_t{*read} * test.factor + test.alignment - 1) / test.alignment * test.alignment;
        if (test.kind == Test::Kind::byte_extract) {
            variables_[test.variable] = number;
        } else {
            if (test.origin == Test::Origin::end && text.open) return Truth::unknown;
            at = (test.origin == Test::Origin::start ? 0
                  : test.origin == Test::Origin::end ? text.size()
                                                     : at) +
                 number + extent;
        }
        cursor = at;
        return at >= 0 && at <= text.size() ? Truth::yes : Truth::no;
    }

    const std::vector<Test>& tests_;
    Areas& areas_;
    Budget& budget_;
    bool only_so_far_ = false;
    std::optional<AreaText> transformed_;
    std::array<int64_t, area_count> cursors_{};
    std::array<int64_t, limits::rule_variables + 1> variables_{};
};

}  // namespace

void Test::prepare() {
    constexpr int64_t most = int64_t{1} << 32;
    expect(kind != Kind::transform || options < static_cast<uint32_t>(Transform::count));
    expect(kind <= Kind::transform && area < Area::count && alignment != 0 && factor <= 0xffff);
    expect(std::max({offset.variable, extent.variable, variable}) <= limits::rule_variables);
    expect(std::max(offset.value, extent.value) <= most && std::min(offset.value, extent.value) >= -most);
    expect(base == 0 ? size <= 4 : size != 0 && size <= 10 && base <= 16);
    expect(kind != Kind::content || !pattern.empty());
    if (kind == Kind::pcre) regex = std::make_shared<Regex>(pattern, options, factor);

    const bool far = extent.value < 0 || extent.value > static_cast<int64_t>(limits::body_window);
    const bool lacks = kind == Kind::pcre ? !regex->anchored() : kind == Kind::content && far;
    needs_whole_body = is_body(area) && offset.variable == 0 && extent.variable == 0 &&
                       (kind == Kind::length ? !relative : negated && lacks);
}

Match match(const std::vector<Test>& tests, Areas& areas, Budget& budget) {
    Matching matching(tests, areas, budget);
    if (matching.from(0) != Matching::Result::match || budget < 0) return Match::no;
    return matching.only_so_far() ? Match::so_far : Match::yes;
}

bool body_refutes(const std::vector<Test>& tests, Areas& areas, std::optional<int64_t> matched_at, Budget& budget) {
    constexpr int64_t overlap = limits::stream_window;  // for a match that had begun by then
    return std::any_of(tests.begin(), tests.end(), [&](const Test& test) {
        if (!test.needs_whole_body || (test.relative && !matched_at)) return false;
        const std::optional<AreaText> text = areas.text_of(test.area);
        if (!text) return false;
        const int64_t at = test.offset.value;
        const int64_t extent = test.extent.value;
        if (test.kind == Test::Kind::length)
            return !text->open && (at <= text->size() && text->size() <= extent) == test.negated;
        if (test.kind == Test::Kind::pcre)
            return find_pcre(test, *text, test.relative ? std::max(text->origin, *matched_at - overlap) : 0, 0,
                             budget)
                .has_value();
        const int64_t from = test.relative ? *matched_at - static_cast<int64_t>(test.pattern.size()) + 1 : at;
        return find_content(test, *text, from, test.relative || extent < 0 ? no_end : at + extent, budget)
            .has_value();
    });
}

}  // namespace egw::function
