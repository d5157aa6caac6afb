// Checking a peer's X.509 chain (RFC 7296 3.6 and 3.7, RFC 4945).
#pragma once

#include <openssl/x509.h>

#include "common/crypto.hh"

namespace egw::ike {

constexpr uint8_t x509_signature_encoding = 4;

using Certificate = Owned<X509, X509_free>;

Certificate read_certificate(Bytes der);  // throws Malformed

// The certificates that one tunnel trusts: of CAs, or of the peer itself.
class TrustAnchors {
public:
    explicit TrustAnchors(const std::vector<Buffer>& certificates);

    // The body of a CERTREQ payload that names them, or none of them if they are too many.
    Bytes request() const { return request_; }

    // Of a chain from CERT payloads, the first, if the chain leads to one of these at that time. A peer
    // that sends none is taken to mean the first of these.
    struct Verified {
        Certificate own;
        Digest anchor;  // of the one of these that it leads to
    };
    Verified verify(const std::vector<Bytes>& payloads, uint64_t time) const;

    bool has(const Digest& anchor) const;

private:
    std::vector<Buffer> certificates_;  // parsed, they would be four times the size
    Buffer request_{x509_signature_encoding};
};

}  // namespace egw::ike
