// In place of platform/soft/platform.cc.
#include <gtest/gtest.h>
#include <openssl/evp.h>

#include <random>

#include "linked.hh"
#include "target.hh"

namespace egw::fuzz {
namespace {

std::mt19937_64 randomness;
std::optional<Bytes> fenced;
size_t checks_left;
std::deque<Buffer> keys;

bool within(Bytes fence, const void* start, size_t size) {
    const size_t offset = reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(fence.data());
    return offset <= fence.size() && size <= fence.size() - offset;
}

}  // namespace

Fence::Fence(Bytes hosts) {
    fenced = hosts;
    checks_left = 2000;
}

Fence::~Fence() {
    fenced.reset();
}

const std::deque<Buffer>& recent_keys() {
    return keys;
}

void restart_randomness() {
    randomness.seed();
    GTEST_FLAG_SET(break_on_failure, true);  // the unit tests' helpers have checks of their own
}

}  // namespace egw::fuzz

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" decltype(EVP_CipherInit_ex2) __real_EVP_CipherInit_ex2;
extern "C" int __wrap_EVP_CipherInit_ex2(EVP_CIPHER_CTX* context, const EVP_CIPHER* cipher, const uint8_t* key,
                                         const uint8_t* iv, int encrypting, const OSSL_PARAM* more) {
    egw::fuzz::keys.emplace_front(key, key + EVP_CIPHER_get_key_length(cipher));
    egw::fuzz::keys.resize(std::min<size_t>(egw::fuzz::keys.size(), 12));
    return __real_EVP_CipherInit_ex2(context, cipher, key, iv, encrypting, more);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace egw::platform {

bool is_host_memory(const void* start, size_t size) {
    if (!fuzz::fenced) return start != nullptr;
    return fuzz::checks_left != 0 && fuzz::checks_left-- != 0 && fuzz::within(*fuzz::fenced, start, size);
}

void spin() {
    __builtin_ia32_pause();
}

void copy_from_host(void* to, const void* host, size_t size) {
    memcpy(to, host, size);
}

void copy_to_host(void* host, const void* from, size_t size) {
    fuzz::check(!fuzz::fenced || fuzz::within(*fuzz::fenced, host, size), "a write only to the host's memory");
    memcpy(host, from, size);
}

bool fill_random(MutableBytes bytes) {
    for (uint8_t& byte : bytes) byte = fuzz::randomness();
    return true;
}

void wipe(void* start, size_t size) {
    explicit_bzero(start, size);
}

uint64_t peak_heap() {
    return 0;
}

void assume_cpu_features(uint64_t /*features*/) {}

}  // namespace egw::platform
