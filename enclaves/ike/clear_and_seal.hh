// Trust rule 9: what becomes of a secret once its exchange is over.
#pragma once

#include "common/crypto.hh"

namespace egw::ike {

// For one that is never needed again.
void clear(SecretBytes secret);

// SK_d is needed only at a rekey, so the host keeps it, under a key that ends with this instance. Each IKE SA
// has a serial number of its own, and a sealed key opens only for the SA that it was sealed for.
class Sealer {
public:
    Buffer seal(uint64_t serial, SecretBytes secret) const;
    SecretBytes open(uint64_t serial, Bytes sealed) const;

private:
    SecretBytes key_ = crypto::random<SecretBytes>(32);
};

}  // namespace egw::ike
