#include "machine/explain.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::agent {
namespace {

using namespace ike;

constexpr const char* ml_kem_advice =
    ". This tunnel requires ML-KEM, by post_quantum or ike: check that the peer has it, and is set to use it";

bool requires_ml_kem(const TunnelSettings& tunnel) {
    return std::ranges::all_of(host::split(tunnel.ike, ", "), [](std::string_view one) {
        return one.find("mlkem") != std::string_view::npos && one.find("_none") == std::string_view::npos;
    });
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
        weak = weak || std::ranges::any_of(offer.transforms, is_weak);
    }
    const bool ike = subject == Subject::ike_sa;
    std::string text = "offered " + shorten(offered) + "; configured " + (ike ? tunnel.ike : tunnel.esp);
    if (ike && requires_ml_kem(tunnel) && offered.find("mlkem") == std::string::npos) {
        text += ml_kem_advice;
    } else if (weak) {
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

std::string identities_side_by_side(Bytes theirs, const std::string& key, uint8_t type, const std::string& ours) {
    return describe_identity(theirs) + ", and " + key + " is " + identity_type_name(type) + " " + ours +
           ". If the peer is right, write " + key + " = " + spell_identity(theirs);
}

std::string mismatch(const TunnelSettings& tunnel) {
    return std::string(tunnel.signs ? "the certificate" : "the pre-shared key") + (tunnel.has_ppk ? ", PPK" : "") +
           " or identity does not match";
}

std::string explain_refusal(const Failure& failure, Subject subject, const TunnelSettings& tunnel) {
    switch (failure.notify) {
        case NotifyType::no_proposal_chosen:
            if (subject == Subject::ike_sa) {
                return "the peer accepts none of our IKE proposals, or has no tunnel for our address: offered " +
                       tunnel.ike +
                       (requires_ml_kem(tunnel) ? ml_kem_advice
                                                : ". If it wants SHA-1 or modp1024, which are refused, choose "
                                                  "SHA-256 and modp2048 (group 14) "
                                                  "there");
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
        case NotifyType::state_not_found:
            return "the peer has forgotten a rekey before its additional key exchanges";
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
            return "the peer's key exchange value is not valid";
        case Fault::selectors:
            return "no subnets match: " + selectors_side_by_side(detail, tunnel);
        case Fault::widened_selectors:
            return "the peer answered with subnets that we did not ask for, or fewer in a rekey: " +
                   selectors_side_by_side(detail, tunnel);
        case Fault::too_many_children:
            return "the IKE SA has as many Child SAs as it may";
        case Fault::unknown_identity:
            return mismatch(tunnel) + ": the peer is " +
                   identities_side_by_side(detail, "remote_id", tunnel.remote_id_type, tunnel.remote_id);
        case Fault::not_our_identity:
            return mismatch(tunnel) + ": the peer wants us to be " +
                   identities_side_by_side(detail, "local_id", tunnel.local_id_type, tunnel.local_id);
        case Fault::wrong_method:
            return detail.empty()   ? "the peer wants EAP, which is not supported"
                   : detail[0] == 2 ? "the peer uses a pre-shared key, and a certificate is configured"
                                    : "the peer uses a certificate, and a pre-shared key is configured";
        case Fault::wrong_shared_key:
            return std::string("the pre-shared key or identity does not match") +
                   (tunnel.has_ppk ? ", or else the PPK" : "");
        case Fault::no_signature_hash:
            return "no signature algorithm matches: on the peer, turn on RFC 7427 signatures with SHA-256 or "
                   "stronger";
        case Fault::sha1_signature:
            return "the peer does without RFC 7427, so RSA would sign with SHA-1: on the peer, turn on digital "
                   "signature authentication, or else write sha1_signatures = true";
        case Fault::no_ppk:
            return "the peer does not use a post-quantum pre-shared key, and ppk_file requires one";
        case Fault::unknown_ppk:
            return "the peer asks for the post-quantum pre-shared key \"" + shorten(host::printable(detail)) +
                   "\", which is not this tunnel's ppk_id";
        case Fault::bad_certificate:
            return "the peer's certificate is not trusted: " + host::printable(detail);
        case Fault::identity_not_listed:
            return "the peer's certificate does not have its identity, " + describe_identity(detail);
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
