// Host memory is touched only in whole aligned words, or runs of them: other reads and writes can expose stale
// enclave data (INTEL-SA-00657, INTEL-SA-00615). The SDK's own copies fence every word of a misaligned packet.
#include "platform/sgx/copying.hh"

#include "platform/platform.hh"

namespace egw::platform {
namespace {

constexpr size_t word_size = sizeof(uint64_t);

template <size_t size>
struct Run {
    using Type __attribute__((vector_size(size), aligned(1), may_alias)) = uint64_t;
};

// Volatile, so that the compiler keeps each access as it is, and makes no call to memcpy.
template <size_t size>
__attribute__((always_inline)) inline void copy_run(uint8_t* to, const uint8_t* from) {
    using Type = typename Run<size>::Type;
    *reinterpret_cast<volatile Type*>(to) = *reinterpret_cast<const volatile Type*>(from);
}

// The size is a multiple of the word's. The last run may overlap the one before, and its copy is the one that
// stays.
template <size_t run>
__attribute__((always_inline)) inline void copy_words_by(uint8_t* to, const uint8_t* from, size_t size) {
    if (size >= run) {
#pragma GCC unroll 2
        for (size_t done = 0; done + run < size; done += run) copy_run<run>(to + done, from + done);
        copy_run<run>(to + size - run, from + size - run);
    } else if constexpr (run > word_size) {
        copy_words_by<run / 2>(to, from, size);
    }
}

void copy_words_by_sse(uint8_t* to, const uint8_t* from, size_t size) {
    copy_words_by<16>(to, from, size);
}

__attribute__((target("avx2"))) void copy_words_by_avx2(uint8_t* to, const uint8_t* from, size_t size) {
    copy_words_by<32>(to, from, size);
}

__attribute__((target("avx512f"))) void copy_words_by_avx512(uint8_t* to, const uint8_t* from, size_t size) {
    copy_words_by<64>(to, from, size);
}

std::atomic<void (*)(uint8_t*, const uint8_t*, size_t)> copy_words{copy_words_by_sse};

// An enclave starts and ends on a page, so a word is the host's if any of its bytes is.
volatile uint64_t& word_around(const uint8_t* host) {
    return *reinterpret_cast<volatile uint64_t*>(reinterpret_cast<uintptr_t>(host) & -word_size);
}

size_t place_in_word(const uint8_t* host) {
    return reinterpret_cast<uintptr_t>(host) % word_size;
}

}  // namespace

void choose_copy_width(size_t bytes) {
    copy_words = bytes == 64 ? copy_words_by_avx512 : bytes == 32 ? copy_words_by_avx2 : copy_words_by_sse;
}

// Each end is stored as a whole word, whose excess the words between the ends then overwrite.
void copy_from_host(void* to, const void* host, size_t size) {
    stop_speculation();
    const MutableBytes target(static_cast<uint8_t*>(to), size);
    const auto* source = static_cast<const uint8_t*>(host);
    if (unlikely(size < 2 * word_size)) {
        for (size_t i = 0; i < size; ++i) target[i] = word_around(source + i) >> 8 * place_in_word(source + i);
        return;
    }
    const size_t head = word_size - place_in_word(source);
    const size_t tail = place_in_word(source + size - 1) + 1;
    target.store<uint64_t>(0, word_around(source) >> 8 * (word_size - head));
    target.store<uint64_t>(size - word_size, word_around(source + size - 1) << 8 * (word_size - tail));
    copy_words.load(std::memory_order_relaxed)(target.data() + head, source + head, size - head - tail);
}

void copy_to_host(void* host, const void* from, size_t size) {
    stop_speculation();
    auto* target = static_cast<uint8_t*>(host);
    const Bytes source(static_cast<const uint8_t*>(from), size);
    const auto merge = [](volatile uint64_t& word, uint64_t bits, uint64_t mask) {
        word = (word & ~mask) | (bits & mask);
    };
    if (unlikely(size < 2 * word_size)) {
        for (size_t i = 0; i < size; ++i) {
            const size_t shift = 8 * place_in_word(target + i);
            merge(word_around(target + i), uint64_t{source[i]} << shift, uint64_t{0xff} << shift);
        }
        return;
    }
    const size_t head = word_size - place_in_word(target);
    const size_t tail = place_in_word(target + size - 1) + 1;
    const size_t before = 8 * (word_size - head);
    const size_t after = 8 * (word_size - tail);
    merge(word_around(target), source.load<uint64_t>(0) << before, ~uint64_t{0} << before);
    merge(word_around(target + size - 1), source.load<uint64_t>(size - word_size) >> after, ~uint64_t{0} >> after);
    copy_words.load(std::memory_order_relaxed)(target + head, source.data() + head, size - head - tail);
}

}  // namespace egw::platform
