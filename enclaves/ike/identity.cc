#include "ike/identity.hh"

#include <openssl/x509v3.h>

#include <algorithm>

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

// Its type and its text, whichever of ASN.1's string types that has.
Buffer canonical_attribute(const X509_NAME_ENTRY* entry) {
    const ASN1_OBJECT* type = X509_NAME_ENTRY_get_object(entry);
    const ASN1_STRING* value = X509_NAME_ENTRY_get_data(entry);
    uint8_t* converted = nullptr;
    const int size = ASN1_STRING_to_UTF8(&converted, value);
    const Bytes bytes = size >= 0 ? Bytes(converted, size) : Bytes(value->data, value->length);
    const auto release = [](uint8_t* text) { OPENSSL_free(text); };
    const std::unique_ptr<uint8_t, decltype(release)> owner(converted, release);
    return encode(Bytes(OBJ_get0_data(type), OBJ_length(type)), lower_case({bytes.begin(), bytes.end()}));
}

// Tools print a name's RDNs in either order, so both orders are one name here.
std::string canonical_name(const X509_NAME* name) {
    std::vector<std::vector<Buffer>> parts;
    for (int i = 0; i < X509_NAME_entry_count(name); ++i) {
        const X509_NAME_ENTRY* entry = X509_NAME_get_entry(name, i);
        if (i == 0 || X509_NAME_ENTRY_set(entry) != X509_NAME_ENTRY_set(X509_NAME_get_entry(name, i - 1)))
            parts.emplace_back();
        parts.back().push_back(canonical_attribute(entry));
        std::sort(parts.back().begin(), parts.back().end());
    }
    expect(!parts.empty());
    const Buffer forward = encode(parts);
    std::reverse(parts.begin(), parts.end());
    const Buffer least = std::min(forward, encode(parts));
    return {least.begin(), least.end()};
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
    if (identity.type == distinguished_name) text = canonical_name(read_name(identity.data).get());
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
            return X509_NAME_entry_count(X509_get_subject_name(certificate)) != 0 &&
                   canonical_name(X509_get_subject_name(certificate)) == canonical_name(read_name(data).get());
        case key_id: {
            const ASN1_OCTET_STRING* own = X509_get0_subject_key_id(certificate);
            return own != nullptr && same({own->data, static_cast<size_t>(own->length)}, data);
        }
        default:
            return false;
    }
}

}  // namespace egw::ike
