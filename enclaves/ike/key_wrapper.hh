// Trust rule 9, the paper's "clear and seal": once its exchange is over, a secret is wiped, or wrapped for the
// host.
#pragma once

#include "common/crypto.hh"

namespace egw::ike {

// For one that is never needed again.
void wipe(SecretBytes secret);

// SK_d is needed only at a rekey, so the host keeps it, under a key that ends with its IKE SA (RFC 7296 2.12).
class KeyWrapper {
public:
    Buffer wrap(SecretBytes secret);
    SecretBytes unwrap(Bytes wrapped) const;

private:
    SecretBytes key_;
};

}  // namespace egw::ike
