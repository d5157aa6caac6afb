// Finds one literal in a text, 32 places at a time.
#pragma once

#include "function/inspection/regex.hh"
#include "function/inspection/text.hh"

namespace egw::function {

// Where it first begins. If it is caseless, it is in lower case. The search stops short if the budget runs out.
inline std::optional<size_t> find_literal(Bytes text, Bytes literal, bool caseless, Budget& budget) {
    using Block = char __attribute__((vector_size(16)));
    if (text.size() < literal.size()) return std::nullopt;
    const size_t last = literal.size() - 1;
    const size_t places = text.size() - last;
    const auto is_at = [&](size_t at) {
        const uint8_t* const here = text.slice(at, literal.size()).data();
        size_t length = 0;
        while (length <= last && (caseless ? lower(here[length]) : here[length]) == literal.data()[length])
            ++length;
        budget -= 1 + length;
        return length > last;
    };
    const char fold = caseless ? 0x20 : 0;
    const Block folds = Block{} + fold;
    const Block firsts = Block{} + static_cast<char>(literal[0] | fold);
    const Block lasts = Block{} + static_cast<char>(literal[last] | fold);
    const auto ends_match = [&](size_t at) {
        Block here, there;
        __builtin_memcpy(&here, text.data() + at, sizeof here);
        __builtin_memcpy(&there, text.data() + at + last, sizeof there);
        return static_cast<uint32_t>(
            __builtin_ia32_pmovmskb128(((here | folds) == firsts) & ((there | folds) == lasts)));
    };
    size_t at = 0;
    for (; at + 2 * sizeof(Block) <= places && (budget -= 4) >= 0; at += 2 * sizeof(Block)) {
        for (uint32_t found = ends_match(at) | ends_match(at + sizeof(Block)) << 16; found != 0;
             found &= found - 1) {
            if (is_at(at + __builtin_ctz(found))) return at + __builtin_ctz(found);
        }
    }
    for (; at < places && budget >= 0; ++at) {
        if (is_at(at)) return at;
    }
    return std::nullopt;
}

}  // namespace egw::function
