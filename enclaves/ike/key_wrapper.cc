#include "ike/key_wrapper.hh"

namespace egw::ike {

// NOLINTBEGIN(performance-unnecessary-value-param): a secret that is taken by value is wiped on return
void wipe(SecretBytes /*secret*/) {}

Buffer KeyWrapper::wrap(SecretBytes secret) {
    key_ = crypto::random<SecretBytes>(32);
    return crypto::aead_encrypt("AES-256-GCM", key_, Buffer(12), {}, secret);
}
// NOLINTEND(performance-unnecessary-value-param)

SecretBytes KeyWrapper::unwrap(Bytes wrapped) const {
    require(!key_.empty(), Status::bad_wrapped_key);
    std::optional<SecretBytes> secret = crypto::aead_decrypt("AES-256-GCM", key_, Buffer(12), {}, wrapped);
    if (!secret) throw Refused{Status::bad_wrapped_key};
    return std::move(*secret);
}

}  // namespace egw::ike
