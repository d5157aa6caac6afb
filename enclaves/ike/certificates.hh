// Checking a peer's X.509 chain (RFC 7296 3.6 and 3.7, RFC 4945).
#pragma once

#include <openssl/x509.h>

#include "common/crypto.hh"

namespace egw::ike {

constexpr uint8_t x509_signature_encoding = 4;

using Certificate = Owned<X509, X509_free>;

Certificate read_certificate(Bytes der);  // throws Malformed

// The certificates that one tunnel trusts: of CAs, or of the peer itself.
class Authorities {
public:
    explicit Authorities(const std::vector<Buffer>& certificates);

    // What a CERTREQ payload calls each.
    std::vector<Buffer> key_hashes() const;

    // Of a chain from CERT payloads, the first, if the chain leads to one of these at that time. A peer
    // that sends none is taken to mean the first of these.
    Certificate verify(const std::vector<Bytes>& payloads, uint64_t time) const;

private:
    std::vector<Buffer> certificates_;  // parsed, they would be four times the size
};

}  // namespace egw::ike
