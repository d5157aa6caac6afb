#include "machine/explain.hh"

#include <openssl/x509.h>

#include <algorithm>
#include <memory>

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::agent {
namespace {

using namespace ike;

constexpr size_t longest_list = 600;  // of what a peer sent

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
    {TransformType::group, 32, "x448", false},
};

const UnsupportedTransform* find_unsupported(const Transform& transform) {
    const auto* found = std::ranges::find_if(unsupported, [&](const UnsupportedTransform& one) {
        return one.type == transform.type && one.id == transform.id;
    });
    return found != std::end(unsupported) ? found : nullptr;
}

std::string name_of(const Transform& transform) {
    if (const Algorithm* algorithm = find_algorithm(transform)) return algorithm->name;
    if (const UnsupportedTransform* known = find_unsupported(transform)) return known->name;
    const bool aes = transform.type == TransformType::cipher && (transform.id == 12 || transform.id == 20);
    if (aes) return "aes" + std::to_string(transform.key_bits) + (transform.id == 20 ? "gcm16" : "");
    constexpr const char* kinds[] = {"type", "cipher", "prf", "integrity", "group"};
    const auto kind = static_cast<size_t>(transform.type);
    return kinds[kind < std::size(kinds) ? kind : 0] + std::to_string(transform.id);
}

std::string group_name(Bytes number) {
    return number.size() == 2 ? name_of({TransformType::group, number.u16(0), 0}) : "an unreadable group";
}

std::string shorten(const std::string& text) {
    return text.size() <= longest_list ? text : text.substr(0, longest_list) + "...";
}

// As a site file spells a DN. Empty if it is none.
std::string name_text(Bytes der) {
    const uint8_t* next = der.data();
    const std::unique_ptr<X509_NAME, void (*)(X509_NAME*)> name(d2i_X509_NAME(nullptr, &next, der.size()),
                                                                X509_NAME_free);
    const std::unique_ptr<BIO, int (*)(BIO*)> memory(BIO_new(BIO_s_mem()), BIO_free);
    if (!name || !memory ||
        X509_NAME_print_ex(memory.get(), name.get(), 0, XN_FLAG_SEP_CPLUS_SPC | ASN1_STRFLGS_UTF8_CONVERT) <= 0)
        return {};
    char* text = nullptr;
    const size_t size = BIO_get_mem_data(memory.get(), &text);
    return {text, size};
}

std::string identity_text(Bytes payload) {
    if (payload.size() < 4) return "nothing";
    const Bytes data = payload.from(4);
    if (payload[0] == 1 && data.size() == 4) return host::to_text(Address::read_ipv4(data, 0));
    if (payload[0] == 5 && data.size() == 16) return host::to_text(Address::read_ipv6(data, 0));
    const std::string name = payload[0] == 9 ? name_text(data) : "";
    const std::string text = shorten(host::printable(name.empty() ? data : text_bytes(name)));
    return (payload[0] == 11 ? "keyid:\"" : "\"") + text + "\"";
}

std::string proposals_side_by_side(Bytes sa_payload, Subject subject, const TunnelSettings& tunnel) {
    std::string offered;
    bool weak = false;
    bool groups = false;
    for (const Offer& offer : read_offers(sa_payload)) {
        offered += (offered.empty() ? "" : ", ") + to_text(offer.transforms);
        groups = groups || std::ranges::any_of(offer.transforms, [](const Transform& one) {
                     return one.type == TransformType::group && one.id != 0;
                 });
        weak = weak || std::ranges::any_of(offer.transforms, [](const Transform& one) {
                   return find_unsupported(one) != nullptr && find_unsupported(one)->weak;
               });
    }
    const bool ike = subject == Subject::ike_sa;
    std::string text = "offered " + shorten(offered) + "; configured " + (ike ? tunnel.ike : tunnel.esp);
    if (weak) {
        text +=
            ". SHA-1, MD5, DES and groups under 2048 bits such as modp1024 are refused: on the peer, choose "
            "SHA-256 or stronger, and modp2048 (group 14) or stronger";
    } else if (subject == Subject::later_child) {
        text += groups ? ". The peer offers PFS: both ends need the same group in their ESP proposals, or none"
                       : ". The peer offers no PFS group: both ends need the same in their ESP proposals, or none";
    }
    return text;
}

std::string selectors_side_by_side(Bytes detail, const TunnelSettings& tunnel) {
    Reader reader(detail);
    const auto local = reader.get<Selectors>();
    const auto remote = reader.get<Selectors>();
    return "offered local " + host::to_text(local) + ", remote " + host::to_text(remote) + "; configured local " +
           host::to_text(tunnel.local) + ", remote " + host::to_text(tunnel.remote);
}

std::string mismatch(const TunnelSettings& tunnel) {
    return tunnel.signs ? "the certificate or identity does not match"
                        : "the pre-shared key or identity does not match";
}

std::string explain_refusal(const Failure& failure, Subject subject, const TunnelSettings& tunnel) {
    switch (failure.notify) {
        case NotifyType::no_proposal_chosen:
            if (subject == Subject::ike_sa) {
                return "the peer accepts none of our IKE proposals, or has no tunnel for our address: offered " +
                       tunnel.ike +
                       ". If it wants SHA-1 or modp1024, which are refused, choose SHA-256 and modp2048 (group 14) "
                       "there";
            }
            return "the peer accepts none of our ESP proposals: offered " + tunnel.esp +
                   (subject == Subject::later_child
                        ? ". The first Child SA has no PFS, so the likely cause is the PFS group: both ends need "
                          "the same, or none"
                        : ". If it wants SHA-1, which is refused, choose SHA-256 or AES-GCM there");
        case NotifyType::authentication_failed:
            return "the peer rejected us: " + mismatch(tunnel) + " (we are " + tunnel.local_id + ", and expect " +
                   tunnel.remote_id + ")";
        case NotifyType::ts_unacceptable:
        case NotifyType::single_pair_required:
            return "the peer accepts none of these subnets: offered local " + host::to_text(tunnel.local) +
                   ", remote " + host::to_text(tunnel.remote);
        case NotifyType::invalid_ke_payload:
            return "the peer keeps asking for another group, last for " + group_name(failure.detail);
        case NotifyType::cookie:
            return "the peer keeps asking for another cookie";
        case NotifyType::no_additional_sas:
            return "the peer takes no further SAs";
        case NotifyType::invalid_syntax:
            return "the peer found our message malformed";
        case NotifyType::invalid_major_version:
            return "the peer does not speak IKEv2";
        default:
            return "the peer refused, with error notification " +
                   std::to_string(static_cast<unsigned>(failure.notify));
    }
}

}  // namespace

std::string to_text(const Proposal& proposal) {
    std::string text;
    for (const Transform& transform : proposal) text += (text.empty() ? "" : "-") + name_of(transform);
    return text;
}

std::string explain(const Failure& failure, Subject subject, const TunnelSettings& tunnel) {
    const Bytes detail = failure.detail;
    const std::string kind = subject == Subject::ike_sa ? "IKE" : "ESP";
    switch (failure.fault) {
        case Fault::refused_by_peer:
            return explain_refusal(failure, subject, tunnel);
        case Fault::no_proposal:
            return "no " + kind + " proposal matches: " + proposals_side_by_side(detail, subject, tunnel);
        case Fault::bad_choice:
            return "the peer chose an " + kind +
                   " proposal that is not ours: " + proposals_side_by_side(detail, subject, tunnel);
        case Fault::group_not_allowed:
            return "the peer asks for " + group_name(detail) + "; configured " +
                   (subject == Subject::ike_sa ? tunnel.ike : tunnel.esp) +
                   ". On the peer, choose one of these groups";
        case Fault::bad_key_share:
            return "the peer's Diffie-Hellman value is not valid";
        case Fault::selectors:
            return "no subnets match: " + selectors_side_by_side(detail, tunnel);
        case Fault::widened_selectors:
            return "the peer answered with subnets that we did not ask for, or fewer in a rekey: " +
                   selectors_side_by_side(detail, tunnel);
        case Fault::too_many_children:
            return "the IKE SA has as many Child SAs as it may";
        case Fault::unknown_identity:
            return mismatch(tunnel) + ": the peer is " + identity_text(detail) + ", and remote_id is " +
                   tunnel.remote_id;
        case Fault::not_our_identity:
            return mismatch(tunnel) + ": the peer wants us to be " + identity_text(detail) + ", and local_id is " +
                   tunnel.local_id;
        case Fault::wrong_method:
            return detail.empty()    ? "the peer wants EAP, which is not supported"
                   : detail[0] == 2  ? "the peer uses a pre-shared key, and a certificate is configured"
                   : detail[0] == 14 ? "the peer uses a certificate, and a pre-shared key is configured"
                                     : "the peer signs without RFC 7427, which is refused: on the peer, turn on "
                                       "digital signature authentication with SHA-256";
        case Fault::wrong_shared_key:
            return "the pre-shared key or identity does not match";
        case Fault::no_signature_hash:
            return "no signature algorithm matches: on the peer, turn on RFC 7427 signatures with SHA-256 or "
                   "stronger";
        case Fault::bad_certificate:
            return "the peer's certificate is not trusted: " + host::printable(detail);
        case Fault::identity_not_listed:
            return "the peer's certificate does not have its identity " + identity_text(detail);
        case Fault::bad_signature:
            return "the peer's signature is not its certificate's";
        case Fault::disallowed:
            return "a new policy does not allow the IKE SA";
        case Fault::critical_payload:
            return "the peer sent a critical payload of unknown type " + std::to_string(detail[0]);
        default:
            return "the peer sent a malformed message";
    }
}

}  // namespace egw::agent
