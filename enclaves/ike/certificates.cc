#include "ike/certificates.hh"

#include <openssl/x509v3.h>

#include <algorithm>

#include "ike/rejection.hh"
#include "wire/ike/limits.hh"

namespace egw::ike {
namespace {

constexpr int strength_of_112_bits = 2;  // so no SHA-1, and no RSA under 2048 bits

void free_stack(STACK_OF(X509) * stack) {
    sk_X509_pop_free(stack, X509_free);
}
using Stack = Owned<STACK_OF(X509), free_stack>;

void push(const Stack& stack, Certificate certificate) {
    must(X509_add_cert(stack.get(), certificate.get(), X509_ADD_FLAG_UP_REF));
}

Stack stack_of(const std::vector<Buffer>& certificates) {
    Stack stack(must(sk_X509_new_null()));
    for (const Buffer& der : certificates) push(stack, read_certificate(der));
    return stack;
}

Digest digest_of(const X509* certificate) {
    Digest digest{};
    must(X509_digest(certificate, EVP_sha256(), digest.data(), nullptr));
    return digest;
}

uint64_t end_of(const X509* certificate) {
    const Owned<ASN1_TIME, ASN1_TIME_free> start(must(ASN1_TIME_new()));
    must(ASN1_TIME_set_string(start.get(), "700101000000Z"));
    int days = 0;
    int seconds = 0;
    must(ASN1_TIME_diff(&days, &seconds, start.get(), X509_get0_notAfter(certificate)));
    return std::max<int64_t>(int64_t{days} * 86400 + seconds, 0);
}

[[noreturn]] void reject_certificate(std::string_view reason) {
    reject_peer(Fault::bad_certificate, text_bytes(reason));
}

}  // namespace

Certificate read_certificate(Bytes der) {
    const uint8_t* next = der.data();
    Certificate certificate(d2i_X509(nullptr, &next, der.size()));
    expect(certificate != nullptr && next == der.end() && X509_get0_pubkey(certificate.get()) != nullptr);
    return certificate;
}

TrustAnchors::TrustAnchors(const std::vector<Buffer>& certificates) : certificates_(certificates) {
    expect(!certificates.empty());
    for (const Buffer& der : certificates) {
        const Certificate certificate = read_certificate(der);
        const X509_PUBKEY* key = X509_get_X509_PUBKEY(certificate.get());
        Buffer encoded(std::max(i2d_X509_PUBKEY(key, nullptr), 0));
        uint8_t* next = encoded.data();
        must(i2d_X509_PUBKEY(key, &next));
        if (certificates.size() <= limits::named_authorities)
            request_ = join(request_, crypto::hash("SHA1", encoded));
    }
}

TrustAnchors::Verified TrustAnchors::verify(const std::vector<Bytes>& payloads, uint64_t time) const {
    const Stack trusted = stack_of(certificates_);
    const Stack sent = stack_of({});
    if (payloads.size() > limits::certificates) reject_certificate("the chain is too long");
    for (const Bytes payload : payloads) {
        if (payload.empty() || payload[0] != x509_signature_encoding) continue;
        if (attempt([&] { push(sent, read_certificate(payload.from(1))); }))
            reject_certificate("it cannot be read");
    }
    const bool silent = sk_X509_num(sent.get()) == 0;
    X509* own = sk_X509_value(silent ? trusted.get() : sent.get(), 0);
    if (silent && X509_check_ca(own) != 0) reject_certificate("the peer sent none");

    const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(must(X509_STORE_CTX_new()));
    must(X509_STORE_CTX_init(check.get(), nullptr, own, sent.get()));
    X509_STORE_CTX_set0_trusted_stack(check.get(), trusted.get());
    X509_STORE_CTX_set_time(check.get(), 0, static_cast<time_t>(time));
    X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_PARTIAL_CHAIN);
    X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(check.get()), strength_of_112_bits);
    if (X509_verify_cert(check.get()) != 1)
        reject_certificate(X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get())));
    if ((X509_get_key_usage(own) & (KU_DIGITAL_SIGNATURE | KU_NON_REPUDIATION)) == 0)
        reject_certificate("its key usage does not allow signatures");

    const STACK_OF(X509)* links = X509_STORE_CTX_get0_chain(check.get());
    VerifiedChain chain{digest_of(sk_X509_value(links, sk_X509_num(links) - 1)), {}};
    for (int i = 0; i < sk_X509_num(links); ++i) {
        chain.certificates.push_back(id_of(sk_X509_value(links, i)));
        chain.expires = std::min(chain.expires, end_of(sk_X509_value(links, i)));
    }
    if (revokes(chain)) reject_certificate("certificate revoked");
    must(X509_up_ref(own));
    return {Certificate(own), std::move(chain)};
}

// A peer's chain ends at the first of these that it reaches, so what revokes a CA above that must count too.
void TrustAnchors::add_revocation_lists(const std::vector<Buffer>& lists) {
    if (lists.empty()) return;
    const Stack trusted = stack_of(certificates_);
    for (const Buffer& der : lists) revocation_lists_.add(der, trusted.get());
    std::vector<X509*> revoked;
    const auto revoke_if = [&](auto condition) {
        for (int i = 0; i < sk_X509_num(trusted.get()); ++i) {
            X509* one = sk_X509_value(trusted.get(), i);
            if (condition(one) && revoked_anchors_.insert(digest_of(one)).second) revoked.push_back(one);
        }
    };
    revoke_if([&](X509* one) { return revocation_lists_.revokes(id_of(one)); });
    while (!revoked.empty()) {
        X509* issuer = revoked.back();
        revoked.pop_back();
        revoke_if([&](X509* one) { return X509_check_issued(issuer, one) == X509_V_OK; });
    }
}

bool TrustAnchors::revokes(const VerifiedChain& chain) const {
    return revoked_anchors_.count(chain.anchor) != 0 ||
           std::any_of(chain.certificates.begin(), chain.certificates.end(),
                       [&](const CertificateId& one) { return revocation_lists_.revokes(one); });
}

bool TrustAnchors::still_trusts(const VerifiedChain& chain, uint64_t time) const {
    return time <= chain.expires && !revokes(chain) &&
           std::any_of(certificates_.begin(), certificates_.end(),
                       [&](const Buffer& der) { return crypto::sha256(der) == chain.anchor; });
}

}  // namespace egw::ike
