#include "function/inspection/prefilter.hh"

#include "function/inspection/text.hh"

namespace egw::function {
namespace {

uint32_t word_at(Bytes text, size_t at) {
    uint32_t word = 0;
    memcpy(&word, text.from(at).data(), std::min(sizeof word, text.size() - at));
    return word;
}

// Where the run of this length starts that has the most different bytes, other than zeros and spaces.
size_t rarest_run(Bytes bytes, size_t length) {
    std::pair<size_t, size_t> best{};
    for (size_t start = 0; start + length <= bytes.size(); ++start) {
        const Bytes run = bytes.slice(start, length);
        size_t worth = 0;
        for (const uint8_t& byte : run)
            worth += (byte | 0x20) != ' ' && std::find(run.begin(), &byte, byte) == &byte;
        best = std::max(best, {worth, start});
    }
    return best.second;
}

}  // namespace

Prefilter::Prefilter(const std::vector<Literal>& literals) {
    size_t too_long = ~size_t{0};
    for (Pass& pass : passes_) {
        const size_t length = pass.width + pass.stride - 1;
        std::vector<uint32_t> grams;
        for (const Literal& literal : literals) {
            if (literal.bytes.size() < length || literal.bytes.size() >= too_long) continue;
            const size_t start = rarest_run(literal.bytes, length);
            for (size_t offset = start; offset < start + pass.stride; ++offset)
                pass.entries[grams.emplace_back(pass.gram(word_at(literal.bytes, offset)))].push_back(
                    {literal, offset});
        }
        too_long = length;
        if (grams.empty()) continue;
        for (pass.shift = 22; pass.shift > 12 && size_t{1} << (32 - pass.shift) < 512 * grams.size();) --pass.shift;
        pass.bits.resize((size_t{1} << (32 - pass.shift)) / 64);
        for (const uint32_t gram : grams) pass.bits[pass.place(gram) / 64] |= uint64_t{1} << pass.place(gram) % 64;
    }
}

__attribute__((noinline)) void Prefilter::Pass::verify(uint32_t gram, Bytes text, size_t at, Listener& listener,
                                                       Budget& budget) const {
    const std::vector<Entry>* found = entries.find(gram);
    if (found == nullptr || budget < 0) return;
    for (const auto& [literal, offset] : *found) {
        budget -= 2;
        if (offset > at || at - offset + literal.bytes.size() > text.size() || !listener.wants(literal.number))
            continue;
        const Bytes here = text.slice(at - offset, literal.bytes.size());
        if (literal.caseless ? begins_like(as_text(here), as_text(literal.bytes)) : same(here, literal.bytes))
            listener.on_found(literal.number);
    }
}

void Prefilter::scan(Bytes text, Listener& listener, Budget& budget) const {
    budget -= text.size() / 4;
    for (const Pass& pass : passes_) {
        if (pass.bits.empty()) continue;
        const uint64_t* const bits = pass.bits.data();
        const uint32_t mask = pass.gram(~uint32_t{0});
        const unsigned shift = pass.shift;
        const size_t stride = pass.stride;
        size_t at = 0;
        for (; at + 4 <= text.size(); at += stride) {
            uint32_t word;
            __builtin_memcpy(&word, text.data() + at, sizeof word);
            const uint32_t place = ((word | 0x20202020) & mask) * 0x9e3779b1 >> shift;
            if (unlikely((bits[place / 64] >> place % 64 & 1) != 0))
                pass.verify(pass.gram(word), text, at, listener, budget);
        }
        for (; at + pass.width <= text.size(); at += stride)
            pass.verify(pass.gram(word_at(text, at)), text, at, listener, budget);
    }
}

}  // namespace egw::function
