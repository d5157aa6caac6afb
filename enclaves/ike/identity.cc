#include "ike/identity.hh"

#include <openssl/x509v3.h>

#include "common/openssl.hh"
#include "wire/ike/limits.hh"

namespace egw::ike {
namespace {

constexpr uint8_t ipv4_address = 1, fqdn = 2, email = 3, ipv6_address = 5, distinguished_name = 9, key_id = 11;

using Name = Owned<X509_NAME, X509_NAME_free>;

Name read_name(Bytes der) {
    const uint8_t* next = der.data();
    Name name(d2i_X509_NAME(nullptr, &next, der.size()));
    expect(name != nullptr && next == der.end());
    return name;
}

std::string lower_case(std::string text) {
    for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
    return text;
}

std::string spell(const X509_NAME* name) {
    const Owned<BIO, BIO_free> memory(must(BIO_new(BIO_s_mem())));
    expect(X509_NAME_print_ex(memory.get(), name, 0, XN_FLAG_RFC2253) > 0);
    char* text = nullptr;
    const size_t size = BIO_get_mem_data(memory.get(), &text);
    return {text, size};
}

}  // namespace

Identity read_identity(Bytes payload) {
    Reader reader(payload);
    Identity identity{reader.take(4)[0], copy_of(reader.rest())};
    return identity;
}

Buffer write_identity(const Identity& identity) {
    return join(encode(uint32_t{identity.type} << 24), identity.data);
}

std::string canonical(const Identity& identity) {
    expect(!identity.data.empty() && identity.data.size() <= limits::identity_size);
    std::string text(identity.data.begin(), identity.data.end());
    if (identity.type == distinguished_name) text = lower_case(spell(read_name(identity.data).get()));
    if (identity.type == fqdn || identity.type == email) text = lower_case(text);
    return static_cast<char>(identity.type) + text;
}

bool certifies(X509* certificate, const Identity& identity) {
    const Bytes data = identity.data;
    const auto* text = reinterpret_cast<const char*>(data.data());
    constexpr unsigned strictly = X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT;
    switch (identity.type) {
        case ipv4_address:
        case ipv6_address:
            return X509_check_ip(certificate, data.data(), data.size(), 0) == 1;
        case fqdn:  // to the library, a leading dot stands for any subdomain
            return data[0] != '.' && X509_check_host(certificate, text, data.size(), strictly, nullptr) == 1;
        case email:
            return X509_check_email(certificate, text, data.size(), strictly) == 1;
        case distinguished_name:
            return X509_NAME_cmp(X509_get_subject_name(certificate), read_name(data).get()) == 0;
        case key_id: {
            const ASN1_OCTET_STRING* own = X509_get0_subject_key_id(certificate);
            return own != nullptr && same({own->data, static_cast<size_t>(own->length)}, data);
        }
        default:
            return false;
    }
}

}  // namespace egw::ike
