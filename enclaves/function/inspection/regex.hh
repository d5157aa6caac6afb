// A regular expression, on PCRE2's interpreter. The library's own limit starts anew at each place in the subject,
// so here every step that it takes is paid for.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <optional>

#include "function/limits.hh"
#include "wire/bytes.hh"

namespace egw::function {

// What is left of limits::matching_steps. Below zero, no answer can be trusted.
using Budget = int64_t;

class Regex {
public:
    // Throws Malformed. `longest_repeat` is the highest count in braces: one step can read that many bytes in vain.
    Regex(Bytes pattern, uint32_t options, uint32_t longest_repeat);

    // What the subject's end is.
    enum class End : uint32_t {
        final = 0,
        open = PCRE2_NOTEOL,
        may_match_on = PCRE2_PARTIAL_HARD,  // a match that is under way there counts as one
    };

    // Where the first match from `start` on ends.
    std::optional<size_t> search(Bytes subject, size_t start, End end, Budget& budget) const;

    bool anchored() const { return anchored_; }  // it matches only at the subject's start

private:
    std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_;
    Buffer pattern_;
    uint32_t longest_repeat_;
    bool anchored_ = false;
};

}  // namespace egw::function
