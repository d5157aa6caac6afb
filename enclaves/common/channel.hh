// The two ends of the attested channel (trust rules 2 and 3). wire/channel.hh gives its messages.
#pragma once

#include "common/evidence.hh"
#include "common/key_exchange.hh"

namespace egw::channel {

constexpr const char* key_exchange_method = "X25519MLKEM768";

struct DecryptedRecord {
    uint64_t number;
    SecretBytes content;
};

// One channel's key. Records go from the initiator, and replies from the responder.
class Records {
public:
    Records() = default;
    explicit Records(SecretBytes key) : key_(std::move(key)) {}

    bool keyed() const { return !key_.empty(); }
    Bytes key() const { return key_; }
    Buffer encrypt(MessageType type, Bytes content);
    DecryptedRecord decrypt(MessageType type, Bytes message) const;

private:
    SecretBytes key_;
    uint64_t last_sent_ = 0;
};

// The keys of EnclaveIKE's records, one for each. A key is forgotten once it is used, which gives forward secrecy.
class Ratchet {
public:
    Ratchet() = default;
    explicit Ratchet(SecretBytes key) : key_(std::move(key)) {}

    bool keyed() const { return !key_.empty(); }
    Buffer encrypt(Bytes content);
    SecretBytes decrypt(Bytes encrypted, uint64_t missed);  // that many records were left out before it

private:
    SecretBytes key_;
};

// The first initiator to prove itself fixes the tenant and the gateway for the enclave's life. Each one that
// does so replaces the channel before it; until then, a hello disturbs nothing.
class Responder {
public:
    // With an identity key, which must outlast it, the evidence of both ends is a CertificateProof.
    Responder(Role own, Role initiator_role, const IdentityKey* identity_key = nullptr)
        : own_role_(own), initiator_role_(initiator_role), identity_key_(identity_key) {}

    // Fixes the tenant and the gateway without an initiator, or raises the least serial.
    void pin(const VerifiedManifest& manifest);

    // A tenant's proof does not do this, since the policy that follows may be refused.
    void raise_least_serial(uint64_t serial) { least_serial_ = std::max(least_serial_, serial); }

    // An initiator brings a manifest of its own, which could be a trial's. So its certificate must be in this scope
    // too.
    void require_scope(const CertificateScope& scope) { required_scope_ = scope; }

    Buffer answer(Bytes message, const std::optional<Report>& target = std::nullopt);
    void check_proof(Bytes message);

    // Each record is accepted once, and none before the first. An endpoint must miss none, on a network that loses
    // and repeats them, so there a record that is out of order gives nothing.
    std::optional<SecretBytes> decrypt(Bytes record);

    // Of an initiator with a CertificateProof.
    const EnclaveCertificate& certificate() const { return certificate_; }
    uint64_t last_received() const { return last_received_; }
    Records& records() { return records_; }

    EnclaveId enclave_id();
    void set_enclave_id(EnclaveId id) { enclave_id_ = id; }

    bool has_tenant() const { return manifest_ != nullptr; }
    const VerifiedManifest& manifest() const { return *manifest_; }

private:
    struct Pending {
        VerifiedManifest manifest;
        Digest transcript;
        SecretBytes secret;
    };

    void check_same_tenant(const VerifiedManifest& manifest) const;

    Role own_role_;
    Role initiator_role_;
    const IdentityKey* identity_key_;
    std::unique_ptr<Pending> pending_;
    std::unique_ptr<VerifiedManifest> manifest_;
    uint64_t least_serial_ = 0;
    CertificateScope required_scope_;
    Records records_;
    Ratchet ratchet_;
    uint64_t last_received_ = 0;
    EnclaveCertificate certificate_;
    EnclaveId enclave_id_ = 0;
};

// EnclaveIKE's end, a client's, or that of a function which exports its state.
class Initiator {
public:
    Initiator(Role own, Role responder_role) : own_role_(own), responder_role_(responder_role) {}  // on one machine
    Initiator(const IdentityKey& identity_key, std::string endpoint)
        : identity_key_(&identity_key), endpoint_(std::move(endpoint)) {}
    explicit Initiator(const IdentityKey& client)
        : own_role_(Role::client), responder_role_(Role::ike), identity_key_(&client) {}

    Buffer hello(const VerifiedManifest& manifest);
    Buffer prove(const VerifiedManifest& manifest, Bytes message);

    bool connected() const { return records_.keyed(); }

    // The responder's. One on this machine has no certificate, and only the measurement is then filled in.
    const EnclaveCertificate& certificate() const { return certificate_; }
    const Digest& measurement() const { return certificate_.measurement; }
    EnclaveId enclave_id() const { return enclave_id_; }

    Buffer encrypt(Bytes content);
    SecretBytes decrypt(Bytes reply) const { return records_.decrypt(MessageType::reply, reply).content; }
    SecretBytes decrypt_fresh(Bytes reply);  // and none that is older, from then on

    // Nobody can decrypt what is encrypted from now until the next proof.
    void abandon();

private:
    struct Pending {
        std::unique_ptr<crypto::KeyExchange> key_exchange = crypto::make_key_exchange(key_exchange_method);
        Buffer hello;
    };

    Role own_role_ = Role::ike;
    Role responder_role_ = Role::endpoint;
    const IdentityKey* identity_key_ = nullptr;
    std::string endpoint_;
    std::unique_ptr<Pending> pending_;
    Records records_;
    Ratchet ratchet_;
    uint64_t last_received_ = 0;
    EnclaveCertificate certificate_;
    EnclaveId enclave_id_ = 0;
};

}  // namespace egw::channel
