// What the manifest tells the library. Read it before the program starts, since programs clear their environment.
#pragma once

#include <openssl/crypto.h>

#include <cstdlib>

#include "wire/channel.hh"

namespace egw::preload {

inline std::optional<Digest> digest_from_environment(const char* name) {
    const char* hex = std::getenv(name);
    Digest digest{};
    size_t size = 0;
    const bool whole = hex != nullptr && OPENSSL_hexstr2buf_ex(digest.data(), digest.size(), &size, hex, 0) == 1;
    return whole && size == digest.size() ? std::optional(digest) : std::nullopt;
}

}  // namespace egw::preload
