#include "ike/clear_and_seal.hh"

namespace egw::ike {

// NOLINTBEGIN(performance-unnecessary-value-param): a secret that is taken by value is wiped on return
void clear(SecretBytes /*secret*/) {}

Buffer Sealer::seal(uint64_t serial, SecretBytes secret) const {
    return crypto::seal("AES-256-GCM", key_, encode(uint32_t{0}, serial), {}, secret);
}
// NOLINTEND(performance-unnecessary-value-param)

SecretBytes Sealer::open(uint64_t serial, Bytes sealed) const {
    std::optional<SecretBytes> secret = crypto::open("AES-256-GCM", key_, encode(uint32_t{0}, serial), {}, sealed);
    if (!secret) throw Refused{Status::bad_sealed_key};
    return std::move(*secret);
}

}  // namespace egw::ike
