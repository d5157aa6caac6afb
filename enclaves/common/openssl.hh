// Owning what OpenSSL allocates, and checking what it returns.
#pragma once

#include <memory>

#include "wire/status.hh"

namespace egw {

template <auto release>
struct Releaser {
    template <typename Object>
    void operator()(Object* object) const {
        release(object);
    }
};

template <typename Object, auto release>
using Owned = std::unique_ptr<Object, Releaser<release>>;

// For calls that fail only when the library itself does, as when it is out of memory.
inline void must(int result) {
    require(result > 0, Status::crypto_failed);
}

template <typename Object>
Object* must(Object* result) {
    require(result != nullptr, Status::crypto_failed);
    return result;
}

}  // namespace egw
