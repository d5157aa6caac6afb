// Certificate revocation lists (RFC 5280 5).
#pragma once

#include <openssl/x509.h>

#include "common/crypto.hh"

namespace egw::ike {

// A digest of an issuer's name and a serial number, by which a CRL names a certificate.
using CertificateId = Digest;

CertificateId id_of(const X509* certificate);

class RevocationLists {
public:
    // Throws unless one of the issuers has signed it. Its dates do not count: one that is out of date still
    // revokes.
    void add(Bytes der, const STACK_OF(X509) * issuers);

    bool revokes(const CertificateId& certificate) const;

private:
    std::vector<CertificateId> revoked_;  // in order
};

}  // namespace egw::ike
