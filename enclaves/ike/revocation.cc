#include "ike/revocation.hh"

#include <openssl/x509v3.h>

#include <algorithm>

namespace egw::ike {
namespace {

// The name's hash is of its canonical form, so its case and its kinds of string do not count.
CertificateId id_of(const X509_NAME* issuer, const ASN1_INTEGER* serial) {
    int hashed = 0;
    const uint64_t name = X509_NAME_hash_ex(issuer, nullptr, nullptr, &hashed);
    must(hashed);
    return crypto::sha256(encode(name, serial->type, Bytes(serial->data, serial->length)));
}

bool has_signed(X509* issuer, X509_CRL* list) {
    return X509_NAME_cmp(X509_get_subject_name(issuer), X509_CRL_get_issuer(list)) == 0 &&
           (X509_get_key_usage(issuer) & KU_CRL_SIGN) != 0 && X509_CRL_verify(list, X509_get0_pubkey(issuer)) == 1;
}

}  // namespace

CertificateId id_of(const X509* certificate) {
    return id_of(X509_get_issuer_name(certificate), X509_get0_serialNumber(certificate));
}

void RevocationLists::add(Bytes der, const STACK_OF(X509) * issuers) {
    const uint8_t* next = der.data();
    const Owned<X509_CRL, X509_CRL_free> list(d2i_X509_CRL(nullptr, &next, der.size()));
    require(list != nullptr && next == der.end(), Status::bad_revocation_list);
    bool authentic = false;
    for (int i = 0; i < sk_X509_num(issuers); ++i) authentic |= has_signed(sk_X509_value(issuers, i), list.get());
    require(authentic, Status::bad_revocation_list);

    const STACK_OF(X509_REVOKED)* entries = X509_CRL_get_REVOKED(list.get());
    for (int i = 0; i < sk_X509_REVOKED_num(entries); ++i) {
        revoked_.push_back(id_of(X509_CRL_get_issuer(list.get()),
                                 X509_REVOKED_get0_serialNumber(sk_X509_REVOKED_value(entries, i))));
    }
    std::sort(revoked_.begin(), revoked_.end());
}

bool RevocationLists::revokes(const CertificateId& certificate) const {
    return std::binary_search(revoked_.begin(), revoked_.end(), certificate);
}

}  // namespace egw::ike
