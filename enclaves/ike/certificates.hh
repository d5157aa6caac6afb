// Checking a peer's X.509 chain (RFC 7296 3.6 and 3.7, RFC 4945).
#pragma once

#include <openssl/x509.h>

#include <set>

#include "ike/revocation.hh"

namespace egw::ike {

constexpr uint8_t x509_signature_encoding = 4;

using Certificate = Owned<X509, X509_free>;

Certificate read_certificate(Bytes der);  // throws Malformed

// What is kept of a peer's chain, to check it against a later policy or a later time.
struct VerifiedChain {
    Digest anchor{};  // the trusted certificate that it leads to
    std::vector<CertificateId> certificates;
    uint64_t expires = UINT64_MAX;  // the earliest end of their validity, in seconds since 1970
};

// The certificates that one tunnel trusts: of CAs, or of the peer itself.
class TrustAnchors {
public:
    explicit TrustAnchors(const std::vector<Buffer>& certificates);

    void add_revocation_lists(const std::vector<Buffer>& lists);

    // The body of a CERTREQ payload that names them, or none of them if they are too many.
    Bytes request() const { return request_; }

    // Of a chain from CERT payloads, the first, if the chain leads to one of these at that time. A peer
    // that sends none is taken to mean the first of these.
    struct Verified {
        Certificate own;
        VerifiedChain chain;
    };
    Verified verify(const std::vector<Bytes>& payloads, uint64_t time) const;

    bool still_trusts(const VerifiedChain& chain, uint64_t time) const;

private:
    bool revokes(const VerifiedChain& chain) const;

    RevocationLists revocation_lists_;
    std::set<Digest> revoked_anchors_;  // with those that a revoked one has issued
    std::vector<Buffer> certificates_;  // parsed, they would be four times the size
    Buffer request_{x509_signature_encoding};
};

}  // namespace egw::ike
