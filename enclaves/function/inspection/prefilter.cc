#include "function/inspection/prefilter.hh"

#include "function/inspection/text.hh"

namespace egw::function {
namespace {

constexpr size_t stride = 4, long_width = 8, shortest_long = long_width + stride - 1;
constexpr size_t pair_places = 4;
constexpr uint32_t pair_mask = 0x1fff;  // of the second byte, only the five bits that have no case

// The classes of short literals, as bits, by the width of their grams. The longer are more, and get more classes.
constexpr uint8_t classes_by_width[] = {0, 0, 0b1, 0b110, 0b1111'1000};

// Past the text's end there are zeros.
uint64_t word_at(Bytes text, size_t at) {
    uint64_t word = 0;
    if (at + sizeof word <= text.size()) return text.load<uint64_t>(at);
    for (size_t i = text.size(); i > at; --i) word = word << 8 | text[i - 1];
    return word;
}

// So many bytes of a word, with their case folded. It is never 0, and grams of two widths differ.
uint64_t gram_of(uint64_t word, size_t width) {
    return (word | 0x2020'2020'2020'2020) & ~uint64_t{0} >> (64 - 8 * width);
}

uint64_t hash_of(uint64_t gram) {
    return gram * 0x9e37'79b9'7f4a'7c15;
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
    add_long(literals);
    for (const Literal& literal : literals) {
        if (literal.bytes.size() < shortest_long) add_short(literal);
    }
}

void Prefilter::add(const Literal& literal, size_t offset, size_t width) {
    entries_[gram_of(word_at(literal.bytes, offset), width)].push_back({literal, offset});
}

void Prefilter::add_long(const std::vector<Literal>& literals) {
    std::vector<uint64_t> hashes;
    for (const Literal& literal : literals) {
        if (literal.bytes.size() < shortest_long) continue;
        const size_t start = rarest_run(literal.bytes, shortest_long);
        for (size_t offset = start; offset < start + stride; ++offset) {
            add(literal, offset, long_width);
            hashes.push_back(hash_of(gram_of(word_at(literal.bytes, offset), long_width)));
        }
    }
    if (hashes.empty()) return;
    while (shift_ > 44 && size_t{1} << (64 - shift_) < 512 * hashes.size()) --shift_;
    bits_.resize((size_t{1} << (64 - shift_)) / 64);
    for (const uint64_t hash : hashes) bits_[(hash >> shift_) / 64] |= uint64_t{1} << (hash >> shift_) % 64;
}

void Prefilter::add_short(const Literal& literal) {
    const size_t start = rarest_run(literal.bytes, std::min(literal.bytes.size(), pair_places + 1));
    const Bytes run = literal.bytes.from(start);
    const size_t width = std::min(run.size(), pair_places);
    const uint32_t turn = hash_of(gram_of(word_at(run, 0), width)) >> 32;
    const unsigned kind = width == 2        ? 0
                          : width == 3      ? 1 + turn % 2
                          : run.size() == 4 ? 3 + turn % 2
                                            : 5 + turn % 3;
    add(literal, start, width);
    if (pairs_.empty()) pairs_.assign(pair_mask + 1, ~uint32_t{0});
    for (size_t place = 0; place < pair_places; ++place) {
        const uint32_t bit = uint32_t{1} << (8 * (pair_places - 1 - place) + kind);
        if (place >= run.size()) {
            for (size_t pair = 0; (pairs_.back() & bit) != 0; ++pair) pairs_[pair] &= ~bit;
            continue;
        }
        const uint8_t first = run[place];
        const uint8_t other_case = literal.caseless && first >= 'a' && first <= 'z' ? first - 0x20 : first;
        for (uint32_t second = 0; second <= pair_mask >> 8; ++second) {
            if (place + 1 < run.size() && second != (run[place + 1] & pair_mask >> 8)) continue;
            pairs_[second << 8 | first] &= ~bit;
            pairs_[second << 8 | other_case] &= ~bit;
        }
    }
}

__attribute__((noinline)) void Prefilter::verify(Bytes text, size_t at, size_t width, Listener& listener,
                                                 Budget& budget) const {
    const std::vector<Entry>* found = entries_.find(gram_of(word_at(text, at), width));
    if (found == nullptr || budget < 0) return;
    for (const auto& [literal, offset] : *found) {
        budget -= 2;
        if (offset > at || at - offset + literal.bytes.size() > text.size()) continue;
        const Bytes here = text.slice(at - offset, literal.bytes.size());
        if (lower(here[0]) != lower(literal.bytes[0]) || !listener.wants(literal.number)) continue;
        if (literal.caseless ? begins_like(as_text(here), as_text(literal.bytes)) : same(here, literal.bytes))
            listener.on_found(literal.number);
    }
}

void Prefilter::scan_long(Bytes text, Listener& listener, Budget& budget) const {
    if (bits_.empty()) return;
    const uint64_t* const bits = bits_.data();
    const unsigned shift = shift_;
    const auto look_at = [&](size_t at) {
        uint64_t word;
        __builtin_memcpy(&word, text.data() + at, sizeof word);
        const uint64_t place = hash_of(gram_of(word, long_width)) >> shift;
        if (unlikely((bits[place / 64] >> place % 64 & 1) != 0)) verify(text, at, long_width, listener, budget);
    };
    size_t at = 0;
    for (; at + stride + long_width <= text.size(); at += 2 * stride) look_at(at), look_at(at + stride);
    if (at + long_width <= text.size()) look_at(at);
}

// After each step, byte n of `ruled_out` is for the gram that would begin three bytes before `at + n`.
void Prefilter::scan_short(Bytes text, Listener& listener, Budget& budget) const {
    if (pairs_.empty()) return;
    const uint32_t* const pairs = pairs_.data();
    uint64_t ruled_out = 0xff'ffff;
    const auto step = [&](size_t at, uint64_t word) {
        ruled_out |= pairs[word & pair_mask] | uint64_t{pairs[word >> 8 & pair_mask]} << 8 |
                     uint64_t{pairs[word >> 16 & pair_mask]} << 16 | uint64_t{pairs[word >> 24 & pair_mask]} << 24;
        for (uint32_t open = ~ruled_out; unlikely(open != 0);) {
            const unsigned place = __builtin_ctz(open) / 8;
            const unsigned kind = __builtin_ctz(open) % 8;
            const size_t width = kind == 0 ? 2 : kind < 3 ? 3 : 4;
            verify(text, at + place - (pair_places - 1), width, listener, budget);
            open &= ~(uint32_t{classes_by_width[width]} << 8 * place);
        }
        ruled_out >>= 32;
    };
    size_t at = 0;
    for (uint64_t word = 0; at + sizeof word <= text.size(); at += 4) {
        __builtin_memcpy(&word, text.data() + at, sizeof word);
        step(at, word);
    }
    for (; at < text.size() + pair_places - shortest; at += 4) step(at, word_at(text, at));
}

void Prefilter::scan(Bytes text, Listener& listener, Budget& budget) const {
    if (text.size() < shortest) return;
    budget -= text.size() / 4;
    scan_long(text, listener, budget);
    scan_short(text, listener, budget);
}

}  // namespace egw::function
