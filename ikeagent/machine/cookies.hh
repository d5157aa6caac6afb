// Cookies, by which an unauthenticated peer shows that it receives at its address. Each is good for one or two
// periods.
#pragma once

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "machine/timing.hh"
#include "wire/record.hh"

namespace egw::agent {

class Cookies {
public:
    using Cookie = std::array<uint8_t, 16>;

    Cookies() {
        if (RAND_bytes(secret_.data(), secret_.size()) != 1) throw std::runtime_error("cannot get random numbers");
    }

    Cookie make(Time now, Bytes bound) const {
        const Buffer text =
            join(encode(static_cast<uint32_t>(now.time_since_epoch() / timing::cookie_secret)), bound);
        Buffer code(EVP_MAX_MD_SIZE);
        if (!HMAC(EVP_sha256(), secret_.data(), secret_.size(), text.data(), text.size(), code.data(), nullptr))
            throw std::runtime_error("cannot compute a cookie");
        return Reader(code).get<Cookie>();
    }

    bool good(Time now, Bytes bound, Bytes given) const {
        const auto made_at = [&](Time then) {
            return CRYPTO_memcmp(make(then, bound).data(), given.data(), given.size()) == 0;
        };
        return given.size() == sizeof(Cookie) && (made_at(now) || made_at(now - timing::cookie_secret));
    }

private:
    std::array<uint8_t, 32> secret_{};
};

}  // namespace egw::agent
