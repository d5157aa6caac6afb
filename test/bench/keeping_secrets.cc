// Stands in for enclaves/ike/key_wrapper.cc in one benchmark image, to show what clear-and-seal saves: every
// secret stays in the enclave.
#include <deque>

#include "ike/key_wrapper.hh"

namespace egw::ike {
namespace {

std::deque<SecretBytes> spent;

}  // namespace

void wipe(SecretBytes secret) {
    if (!secret.empty()) spent.push_back(std::move(secret));
}

Buffer KeyWrapper::wrap(SecretBytes secret) {
    key_ = std::move(secret);
    return {};
}

SecretBytes KeyWrapper::unwrap(Bytes /*sealed*/) const {
    return key_;
}

}  // namespace egw::ike
