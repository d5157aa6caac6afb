#include "ike/signature.hh"

#include <openssl/ec.h>
#include <openssl/rsa.h>
#include <openssl/x509.h>

#include "ike/rejection.hh"

namespace egw::ike {
namespace {

using AlgorithmId = Owned<X509_ALGOR, X509_ALGOR_free>;
using BitString = Owned<ASN1_BIT_STRING, ASN1_BIT_STRING_free>;
using DigestContext = Owned<EVP_MD_CTX, EVP_MD_CTX_free>;
using Ecdsa = Owned<ECDSA_SIG, ECDSA_SIG_free>;
using Value = Owned<ASN1_TYPE, ASN1_TYPE_free>;

constexpr uint16_t sha256 = 2, sha384 = 3, sha512 = 4, identity = 5;

// The algorithm is named as in a certificate, so the library's routines for those do the work. They sign the
// DER of a value, and that of a value of type "other" is its bytes as they stand.
Value as_value(Bytes octets) {
    Owned<ASN1_STRING, ASN1_STRING_free> string(must(ASN1_STRING_new()));
    Value value(must(ASN1_TYPE_new()));
    must(ASN1_STRING_set(string.get(), octets.data(), octets.size()));
    ASN1_TYPE_set(value.get(), V_ASN1_OTHER, string.release());
    return value;
}

// The one that fits the key's strength if the peer has it, or else any that it has.
const EVP_MD* choose_hash(const EVP_PKEY* key, Bytes peer_hashes) {
    const auto offered = [&](uint16_t hash) {
        for (size_t offset = 0; offset + 2 <= peer_hashes.size(); offset += 2) {
            if (peer_hashes.u16(offset) == hash) return true;
        }
        return false;
    };
    if (EVP_PKEY_is_a(key, "ED25519") == 1) {
        if (offered(identity)) return nullptr;
    } else {
        const int strength = EVP_PKEY_get_security_bits(key);
        for (const uint16_t hash : {strength > 192   ? sha512
                                    : strength > 128 ? sha384
                                                     : sha256,
                                    sha512, sha384, sha256}) {
            if (offered(hash)) return hash == sha256 ? EVP_sha256() : hash == sha384 ? EVP_sha384() : EVP_sha512();
        }
    }
    reject_peer(Fault::no_signature_hash);
}

bool strong(const X509_ALGOR& algorithm) {
    const int name = OBJ_obj2nid(algorithm.algorithm);
    int hash = NID_undef;
    if (name == NID_rsassaPss) {
        const Owned<RSA_PSS_PARAMS, RSA_PSS_PARAMS_free> details(static_cast<RSA_PSS_PARAMS*>(
            ASN1_TYPE_unpack_sequence(ASN1_ITEM_rptr(RSA_PSS_PARAMS), algorithm.parameter)));
        if (details != nullptr && details->hashAlgorithm != nullptr)
            hash = OBJ_obj2nid(details->hashAlgorithm->algorithm);
    } else {
        OBJ_find_sigid_algs(name, &hash, nullptr);
    }
    return name == NID_ED25519 || hash == NID_sha256 || hash == NID_sha384 || hash == NID_sha512;
}

// The data of RFC 7427 3: the size of the algorithm, the algorithm, and the signature.
Buffer sign_naming_algorithm(EVP_PKEY* key, Bytes peer_hashes, Bytes octets) {
    const AlgorithmId algorithm(must(X509_ALGOR_new()));
    const BitString signature(must(ASN1_BIT_STRING_new()));
    must(ASN1_item_sign(ASN1_ITEM_rptr(ASN1_ANY), algorithm.get(), nullptr, signature.get(), as_value(octets).get(),
                        key, choose_hash(key, peer_hashes)));
    Buffer name(std::max(i2d_X509_ALGOR(algorithm.get(), nullptr), 0));
    uint8_t* next = name.data();
    must(i2d_X509_ALGOR(algorithm.get(), &next));
    return join(encode(static_cast<uint8_t>(name.size())), name, Bytes(signature->data, signature->length));
}

void check_named_algorithm(EVP_PKEY* key, Bytes data, Bytes octets) {
    Reader reader(data);
    const Bytes name = reader.take(reader.get<uint8_t>());
    const Bytes value = reader.rest();
    const uint8_t* next = name.data();
    const AlgorithmId algorithm(d2i_X509_ALGOR(nullptr, &next, name.size()));
    if (algorithm == nullptr || !strong(*algorithm)) reject_peer(Fault::no_signature_hash);

    const BitString signature(must(ASN1_BIT_STRING_new()));
    must(ASN1_STRING_set(signature.get(), value.data(), value.size()));
    if (ASN1_item_verify(ASN1_ITEM_rptr(ASN1_ANY), algorithm.get(), signature.get(), as_value(octets).get(), key) !=
        1) {
        reject_peer(Fault::bad_signature);
    }
}

// A method that stands for one kind of key and one hash.
struct FixedMethod {
    AuthMethod method;
    const char* hash;
    std::string_view curve;  // none for RSA
    size_t integer_size;     // of ECDSA's r and s (RFC 4754 7)
};

constexpr FixedMethod fixed_methods[] = {{AuthMethod::rsa_sha1, "SHA1", "", 0},
                                         {AuthMethod::ecdsa_p256, "SHA256", "prime256v1", 32},
                                         {AuthMethod::ecdsa_p384, "SHA384", "secp384r1", 48},
                                         {AuthMethod::ecdsa_p521, "SHA512", "secp521r1", 66}};

const FixedMethod& fixed_method_for(const EVP_PKEY* key, bool sha1_allowed) {
    char curve[32] = {};
    const bool rsa = EVP_PKEY_is_a(key, "RSA") == 1;
    if (rsa && !sha1_allowed) reject_peer(Fault::sha1_signature);
    if (rsa || EVP_PKEY_get_group_name(key, curve, sizeof curve, nullptr) == 1) {
        for (const FixedMethod& one : fixed_methods) {
            if (one.curve == curve) return one;
        }
    }
    reject_peer(Fault::no_signature_hash);
}

AuthPayload sign_by(const FixedMethod& fixed, EVP_PKEY* key, Bytes octets) {
    const DigestContext context(must(EVP_MD_CTX_new()));
    Buffer value(EVP_PKEY_get_size(key));
    size_t size = value.size();
    must(EVP_DigestSignInit_ex(context.get(), nullptr, fixed.hash, nullptr, nullptr, key, nullptr));
    must(EVP_DigestSign(context.get(), value.data(), &size, octets.data(), octets.size()));
    value.resize(size);
    if (fixed.curve.empty()) return {fixed.method, value};

    const uint8_t* next = value.data();
    const Ecdsa integers(must(d2i_ECDSA_SIG(nullptr, &next, size)));
    Buffer both(2 * fixed.integer_size);
    must(BN_bn2binpad(ECDSA_SIG_get0_r(integers.get()), both.data(), fixed.integer_size));
    must(BN_bn2binpad(ECDSA_SIG_get0_s(integers.get()), &both[fixed.integer_size], fixed.integer_size));
    return {fixed.method, both};
}

Buffer ecdsa_to_der(Bytes both) {
    const size_t size = both.size() / 2;
    Owned<BIGNUM, BN_free> r(must(BN_bin2bn(both.data(), size, nullptr)));
    Owned<BIGNUM, BN_free> s(must(BN_bin2bn(both.from(size).data(), size, nullptr)));
    const Ecdsa integers(must(ECDSA_SIG_new()));
    must(ECDSA_SIG_set0(integers.get(), r.release(), s.release()));
    Buffer der(std::max(i2d_ECDSA_SIG(integers.get(), nullptr), 0));
    uint8_t* next = der.data();
    must(i2d_ECDSA_SIG(integers.get(), &next));
    return der;
}

void check_by(const FixedMethod& fixed, EVP_PKEY* key, const AuthPayload& auth, Bytes octets) {
    if (auth.method != fixed.method || (!fixed.curve.empty() && auth.data.size() != 2 * fixed.integer_size))
        reject_peer(Fault::bad_signature);
    const Buffer value = fixed.curve.empty() ? auth.data : ecdsa_to_der(auth.data);
    const DigestContext context(must(EVP_MD_CTX_new()));
    must(EVP_DigestVerifyInit_ex(context.get(), nullptr, fixed.hash, nullptr, nullptr, key, nullptr));
    if (EVP_DigestVerify(context.get(), value.data(), value.size(), octets.data(), octets.size()) != 1)
        reject_peer(Fault::bad_signature);
}

}  // namespace

bool can_sign_with(const EVP_PKEY* key) {
    const auto is = [&](const char* kind) { return EVP_PKEY_is_a(key, kind) == 1; };
    return (is("RSA") || is("EC") || is("ED25519")) && EVP_PKEY_get_security_bits(key) >= 112;
}

AuthPayload sign(EVP_PKEY* key, Bytes peer_hashes, bool sha1_allowed, Bytes octets) {
    if (peer_hashes.empty()) return sign_by(fixed_method_for(key, sha1_allowed), key, octets);
    return {AuthMethod::digital_signature, sign_naming_algorithm(key, peer_hashes, octets)};
}

void check_signature(EVP_PKEY* key, const AuthPayload& auth, bool sha1_allowed, Bytes octets) {
    if (!can_sign_with(key)) reject_peer(Fault::bad_signature);
    if (auth.method == AuthMethod::digital_signature) return check_named_algorithm(key, auth.data, octets);
    check_by(fixed_method_for(key, sha1_allowed), key, auth, octets);
}

}  // namespace egw::ike
