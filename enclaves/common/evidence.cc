#include "common/evidence.hh"

#include <algorithm>

namespace egw::channel {
namespace {

std::array<uint8_t, 64> report_data(const Digest& subject, MessageType type) {
    std::array<uint8_t, 64> data{};
    MutableBytes(data).set(0, encode(subject, type));
    return data;
}

Buffer certificate_proof_text(const Digest& subject, MessageType type) {
    return join(text_bytes(certificate_proof_label), encode(subject, type));
}

bool signed_by(const PublicKey& tenant, std::string_view label, const Signed& given) {
    return crypto::verify_ed25519(tenant, join(text_bytes(label), given.content), given.signature);
}

}  // namespace

VerifiedManifest VerifiedManifest::read(const PublicKey& tenant, const Signed& given) {
    require(signed_by(tenant, manifest_label, given), Status::bad_signature);
    const auto format = Reader(given.content).get<uint16_t>();
    require(format >= first_policy_format && format <= policy_format, Status::bad_version);
    Reader reader(given.content);
    VerifiedManifest manifest{reader.get<Manifest>(), tenant, given};
    if (format >= chains_format) manifest.function_measurements = reader.get<std::vector<Digest>>();
    if (format >= clients_format) manifest.program_measurements = reader.get<std::vector<Digest>>();
    if (format >= policy_format) manifest.scope = reader.get<CertificateScope>();
    expect(reader.done());
    return manifest;
}

// A client's measurement is for its application's rules to judge.
bool VerifiedManifest::allows(Role role, Bytes measurement) const {
    const auto among = [&](const std::vector<Digest>& named) {
        return std::any_of(named.begin(), named.end(), [&](const Digest& one) { return same(one, measurement); });
    };
    if (role == Role::client || (role == Role::endpoint && among(program_measurements))) return true;
    return among(role == Role::ike        ? ike_measurements
                 : role == Role::function ? function_measurements
                                          : esp_measurements);
}

Report own_report() {
    return platform::make_report(std::nullopt, {});
}

Report make_report(const std::optional<Report>& target, const Digest& subject, MessageType type) {
    return platform::make_report(target, report_data(subject, type));
}

CertificateProof make_certificate_proof(const IdentityKey& identity_key, const Digest& subject, MessageType type) {
    return {identity_key.certificate,
            crypto::sign_ed25519(identity_key.private_key, certificate_proof_text(subject, type))};
}

// The host can read a debug enclave, whatever its measurement.
Digest verify_report(const Report& report, const VerifiedManifest& manifest, Role role, const Digest& subject,
                     MessageType type) {
    require(platform::verify_report(report) && same(report.data(), report_data(subject, type)) &&
                report.debug() == own_report().debug(),
            Status::bad_report);
    require(manifest.allows(role, report.measurement()), Status::wrong_measurement);
    return decode<Digest>(report.measurement());
}

EnclaveCertificate verify_certificate_proof(const CertificateProof& certificate_proof,
                                            const VerifiedManifest& manifest, Role role, const Digest& subject,
                                            MessageType type) {
    require(signed_by(manifest.tenant, certificate_label, certificate_proof.certificate), Status::bad_certificate);
    require(Reader(certificate_proof.certificate.content).get<uint16_t>() == certificate_format,
            Status::bad_version);
    auto certificate = decode<EnclaveCertificate>(certificate_proof.certificate.content);
    require(
        crypto::verify_ed25519(certificate.key, certificate_proof_text(subject, type), certificate_proof.signature),
        Status::stale_proof);
    require(certificate.role == role, Status::wrong_role);
    require(certificate.gateway == manifest.gateway, Status::wrong_gateway);
    require(manifest.allows(role, certificate.measurement), Status::wrong_measurement);
    require(manifest.scope.admits(certificate.scope), Status::withdrawn);
    return certificate;
}

}  // namespace egw::channel
