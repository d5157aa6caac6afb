// How an enclave shows what it is (trust rule 3): on its own machine by a report, and to an enclave on another
// by the tenant's certificate. The host's word counts for nothing.
#pragma once

#include "common/crypto.hh"

namespace egw::channel {

// A manifest whose signature has been checked. It says whose enclave this is, and which enclaves it may talk to.
struct VerifiedManifest : Manifest {
    static VerifiedManifest read(const PublicKey& tenant, const Signed& given);  // checks the signature

    bool allows(Role role, Bytes measurement) const;

    PublicKey tenant{};
    Signed signed_manifest;
    std::vector<Digest> function_measurements{};
    std::vector<Digest> program_measurements{};
    CertificateScope scope{};
};

// A key that the enclave made, and the tenant's certificate of it.
struct IdentityKey {
    SecretBytes private_key;
    Signed certificate;
};

Report own_report();

// `subject` is what the evidence is about, as a rule a transcript, and `type` is the message that carries it.
Report make_report(const std::optional<Report>& target, const Digest& subject, MessageType type);
CertificateProof make_certificate_proof(const IdentityKey& identity_key, const Digest& subject, MessageType type);

// Each throws unless the evidence is from an enclave that the manifest allows in that role. The first returns the
// enclave's measurement.
Digest verify_report(const Report& report, const VerifiedManifest& manifest, Role role, const Digest& subject,
                     MessageType type);
EnclaveCertificate verify_certificate_proof(const CertificateProof& certificate_proof,
                                            const VerifiedManifest& manifest, Role role, const Digest& subject,
                                            MessageType type);

}  // namespace egw::channel
