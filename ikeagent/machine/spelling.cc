#include "machine/spelling.hh"

#include <openssl/x509.h>

#include <algorithm>
#include <memory>

#include "host/sa_text.hh"
#include "host/text.hh"
#include "wire/ike/limits.hh"

namespace egw::agent {
namespace {

using namespace ike;

constexpr size_t longest_list = 600;  // of what a peer sent
constexpr uint8_t ipv4_address = 1, fqdn = 2, email = 3, ipv6_address = 5, distinguished_name = 9, key_id = 11;

// Those that peers offer and we lack.
struct UnsupportedTransform {
    TransformType type;
    uint16_t id;
    const char* name;
    bool weak;
};

constexpr UnsupportedTransform unsupported[] = {
    {TransformType::cipher, 2, "des", true},         {TransformType::cipher, 3, "3des", true},
    {TransformType::prf, 1, "prfmd5", true},         {TransformType::prf, 2, "prfsha1", true},
    {TransformType::prf, 4, "prfaesxcbc", false},    {TransformType::prf, 8, "prfaescmac", false},
    {TransformType::integrity, 0, "none", false},    {TransformType::integrity, 1, "md5", true},
    {TransformType::integrity, 2, "sha1", true},     {TransformType::integrity, 5, "aesxcbc", false},
    {TransformType::integrity, 8, "aescmac", false}, {TransformType::group, 0, "none", false},
    {TransformType::group, 1, "modp768", true},      {TransformType::group, 2, "modp1024", true},
    {TransformType::group, 5, "modp1536", true},     {TransformType::group, 17, "modp6144", false},
    {TransformType::group, 18, "modp8192", false},   {TransformType::group, 22, "modp1024s160", true},
    {TransformType::group, 32, "x448", false},       {TransformType::group, 35, "mlkem512", false},
};

const UnsupportedTransform* find_unsupported(const Transform& transform) {
    const auto* found = std::ranges::find_if(unsupported, [&](const UnsupportedTransform& one) {
        return one.type == transform.type && one.id == transform.id;
    });
    return found != std::end(unsupported) ? found : nullptr;
}

std::string name_of(const Transform& transform) {
    if (transform.additional()) {
        const int number = static_cast<int>(transform.type) - static_cast<int>(TransformType::esn);
        return "ke" + std::to_string(number) + "_" + name_of({TransformType::group, transform.id, 0});
    }
    if (const Algorithm* algorithm = find_algorithm(transform)) return algorithm->name;
    if (const UnsupportedTransform* known = find_unsupported(transform)) return known->name;
    const bool aes = transform.type == TransformType::cipher && (transform.id == 12 || transform.id == 20);
    if (aes) return "aes" + std::to_string(transform.key_bits) + (transform.id == 20 ? "gcm16" : "");
    constexpr const char* kinds[] = {"type", "cipher", "prf", "integrity", "group"};
    const auto kind = static_cast<size_t>(transform.type);
    return kinds[kind < std::size(kinds) ? kind : 0] + std::to_string(transform.id);
}

// As a site file spells a DN. Empty if it is none.
std::string name_text(Bytes der) {
    const uint8_t* next = der.data();
    const std::unique_ptr<X509_NAME, void (*)(X509_NAME*)> name(d2i_X509_NAME(nullptr, &next, der.size()),
                                                                X509_NAME_free);
    const std::unique_ptr<BIO, int (*)(BIO*)> memory(BIO_new(BIO_s_mem()), BIO_free);
    if (!name || !memory ||
        X509_NAME_print_ex(memory.get(), name.get(), 0,
                           XN_FLAG_SEP_CPLUS_SPC | ASN1_STRFLGS_UTF8_CONVERT | ASN1_STRFLGS_ESC_2253 |
                               ASN1_STRFLGS_ESC_MSB | ASN1_STRFLGS_ESC_CTRL | ASN1_STRFLGS_DUMP_UNKNOWN |
                               ASN1_STRFLGS_DUMP_DER) <= 0)
        return {};
    char* text = nullptr;
    const size_t size = BIO_get_mem_data(memory.get(), &text);
    return {text, size};
}

std::string identity_value(uint8_t type, Bytes data) {
    if (type == ipv4_address && data.size() == 4) return host::to_text(Address::read_ipv4(data, 0));
    if (type == ipv6_address && data.size() == 16) return host::to_text(Address::read_ipv6(data, 0));
    if (std::string name = type == distinguished_name ? name_text(data) : ""; !name.empty()) return name;
    const std::string text = host::printable(data);
    return same(text_bytes(text), data) && !text.starts_with('#') ? text : "#" + host::to_hex(data);
}

}  // namespace

std::string to_text(const Proposal& proposal) {
    std::string text;
    for (const Transform& transform : proposal) text += (text.empty() ? "" : "-") + name_of(transform);
    return text;
}

std::string group_name(Bytes number) {
    return number.size() == 2 ? name_of({TransformType::group, number.u16(0), 0}) : "an unreadable group";
}

bool is_weak(const Transform& transform) {
    const UnsupportedTransform* known = find_unsupported(transform);
    return known != nullptr && known->weak;
}

std::string identity_type_name(uint8_t type) {
    return type == ipv4_address         ? "the IPv4 address"
           : type == ipv6_address       ? "the IPv6 address"
           : type == fqdn               ? "the FQDN"
           : type == email              ? "the e-mail address"
           : type == distinguished_name ? "the DN"
           : type == key_id             ? "the key ID"
                                        : "the identity";
}

std::string describe_identity(Bytes payload) {
    if (payload.size() < 4) return "nothing";
    return identity_type_name(payload[0]) + " \"" + shorten(identity_value(payload[0], payload.from(4))) + "\"";
}

std::string spell_identity(Bytes payload) {
    if (payload.size() < 4 || payload.size() - 4 > limits::identity_size) return "\"\"";
    const uint8_t type = payload[0];
    std::string text = type == fqdn ? "\"fqdn:" : type == email ? "\"email:" : type == key_id ? "\"keyid:" : "\"";
    for (const char letter : identity_value(type, payload.from(4))) {
        if (letter == '"' || letter == '\\') text += '\\';
        text += letter;
    }
    return text + "\"";
}

std::string shorten(const std::string& text) {
    return text.size() <= longest_list ? text : text.substr(0, longest_list) + "...";
}

}  // namespace egw::agent
