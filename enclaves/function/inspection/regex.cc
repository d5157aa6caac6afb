#include "function/inspection/regex.hh"

#include <algorithm>

#include "wire/record.hh"

namespace egw::function {
namespace {

constexpr uint32_t chosen_options = PCRE2_CASELESS | PCRE2_DOTALL | PCRE2_MULTILINE | PCRE2_EXTENDED |
                                    PCRE2_ANCHORED | PCRE2_DOLLAR_ENDONLY | PCRE2_UNGREEDY;
constexpr uint32_t fixed_options = PCRE2_AUTO_CALLOUT | PCRE2_NEVER_UTF | PCRE2_NEVER_UCP | PCRE2_NEVER_BACKSLASH_C;
constexpr Budget step_cost = 8;

// One search at a time uses these.
struct Searching {
    Searching() {
        if (compiling == nullptr || matching == nullptr || data == nullptr) throw std::bad_alloc();
        pcre2_set_parens_nest_limit(compiling, limits::pcre_nesting);
        pcre2_set_heap_limit(matching, limits::pcre_heap_kilobytes);
        pcre2_set_callout(matching, pay, this);
    }
    Searching(const Searching&) = delete;
    Searching& operator=(const Searching&) = delete;
    ~Searching() {
        pcre2_compile_context_free(compiling);
        pcre2_match_context_free(matching);
        pcre2_match_data_free(data);
    }

    static int pay(pcre2_callout_block* step, void* context) {
        Searching& self = *static_cast<Searching*>(context);
        const size_t here = step->current_position;
        const size_t before = std::exchange(self.position, here);
        *self.budget -= step_cost + (here > before ? here - before : 0);

        // A counted repeat or a back reference may read far, and then fail with nothing to show for it.
        const Bytes item = self.pattern.from(step->pattern_position).first(step->next_item_length);
        const size_t left = step->subject_length - here;
        if (item.size() > 1 && std::find(item.begin(), item.end(), '}') != item.end())
            *self.budget -= std::min<size_t>(left, self.longest_repeat) / 8;
        if (self.refers_back && item.size() > 1 && (item[0] == '\\' || item[0] == '(')) *self.budget -= left / 64;
        return *self.budget < 0 ? PCRE2_ERROR_CALLOUT : 0;
    }

    pcre2_compile_context* compiling = pcre2_compile_context_create(nullptr);
    pcre2_match_context* matching = pcre2_match_context_create(nullptr);
    pcre2_match_data* data = pcre2_match_data_create(1, nullptr);
    Budget* budget = nullptr;
    Bytes pattern;
    size_t position = 0;
    uint32_t longest_repeat = 0;
    uint32_t refers_back = 0;
};

std::unique_ptr<Searching> searching;

}  // namespace

Regex::Regex(Bytes pattern, uint32_t options, uint32_t longest_repeat)
    : code_(nullptr, pcre2_code_free), pattern_(copy_of(pattern)), longest_repeat_(longest_repeat) {
    if (!searching) searching = std::make_unique<Searching>();
    int error = 0;
    size_t offset = 0;
    expect(!pattern.empty() && std::count(pattern.begin(), pattern.end(), '(') <= limits::pcre_groups);
    code_.reset(pcre2_compile(pattern.data(), pattern.size(), (options & chosen_options) | fixed_options, &error,
                              &offset, searching->compiling));
    if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
    expect(code_ != nullptr);

    // The library calls `.*x` anchored too, since it need be tried only once.
    uint32_t all_options = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_ALLOPTIONS, &all_options);
    anchored_ = (options & PCRE2_ANCHORED) != 0 || ((all_options & PCRE2_ANCHORED) != 0 && pattern[0] != '.');
}

std::optional<size_t> Regex::search(Bytes subject, size_t start, End end, Budget& budget) const {
    Searching& search = *searching;
    search.budget = &budget;
    search.pattern = pattern_;
    search.position = start;
    search.longest_repeat = longest_repeat_;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_BACKREFMAX, &search.refers_back);
    budget -= 64 + (subject.size() - start) / 4;
    const uint8_t nothing = 0;
    const int result = pcre2_match(code_.get(), subject.empty() ? &nothing : subject.data(), subject.size(), start,
                                   static_cast<uint32_t>(end), search.data, search.matching);
    if (result >= 0 || result == PCRE2_ERROR_PARTIAL) return pcre2_get_ovector_pointer(search.data)[1];
    if (result != PCRE2_ERROR_NOMATCH) budget = -1;
    return std::nullopt;
}

}  // namespace egw::function

// An enclave cannot make code at run time. With these, the library's compiler of machine code is not linked.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
int pcre2_jit_match(const pcre2_code* /*code*/, PCRE2_SPTR /*subject*/, size_t /*size*/, size_t /*start*/,
                    uint32_t /*options*/, pcre2_match_data* /*data*/, pcre2_match_context* /*context*/) {
    return PCRE2_ERROR_JIT_BADOPTION;
}
int _pcre2_jit_check_exec_8(void* /*code*/, uint32_t /*options*/) {
    return 0;
}
void _pcre2_jit_free_8(void* /*code*/, void* /*memory*/) {}
size_t _pcre2_jit_get_size_8(void* /*code*/) {
    return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)
