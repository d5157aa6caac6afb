#include "common/channel.hh"

namespace egw::channel {
namespace {

constexpr const char* record_cipher = "AES-256-GCM";
constexpr uint64_t most_missed = 1 << 16;  // records in a row

Buffer nonce_of(MessageType type, uint64_t number) {
    return encode(uint32_t{type == MessageType::reply}, number);
}

Digest transcript_of(Bytes hello, const HelloResponse& answer) {
    return crypto::sha256(join(hello, encode(answer)));
}

SecretBytes channel_key(Bytes secret, const Digest& transcript) {
    return crypto::hmac("SHA256", transcript, secret);
}

Ratchet ratchet_for(Role initiator, Bytes secret, const Digest& transcript) {
    return initiator == Role::ike ? Ratchet(crypto::hmac("SHA256", secret, transcript)) : Ratchet();
}

void check_claims(const Claims& claims, Role role, const VerifiedManifest& manifest) {
    require(claims.role == role, Status::wrong_role);
    require(claims.tenant == manifest.tenant, Status::wrong_tenant);
    require(claims.gateway == manifest.gateway, Status::wrong_gateway);
}

Claims claims_of(Role role, const VerifiedManifest& manifest, Bytes share) {
    return {role, manifest.tenant, manifest.gateway, copy_of(share)};
}

}  // namespace

Buffer Records::encrypt(MessageType type, Bytes content) {
    const uint64_t number = ++last_sent_;
    return join(encode(type, number),
                crypto::aead_encrypt(record_cipher, key_, nonce_of(type, number), {}, content));
}

DecryptedRecord Records::decrypt(MessageType type, Bytes message) const {
    Reader reader(message);
    expect(reader.get<MessageType>() == type);
    const auto number = reader.get<uint64_t>();
    require(keyed(), Status::bad_record);
    std::optional<SecretBytes> content =
        crypto::aead_decrypt(record_cipher, key_, nonce_of(type, number), {}, reader.rest());
    if (!content) throw Refused{Status::bad_record};
    return {number, std::move(*content)};
}

Buffer Ratchet::encrypt(Bytes content) {
    const SecretBytes key = std::exchange(key_, crypto::hmac("SHA256", key_, {}));
    return crypto::aead_encrypt(record_cipher, key, nonce_of(MessageType::record, 0), {}, content);
}

SecretBytes Ratchet::decrypt(Bytes encrypted, uint64_t missed) {
    require(missed <= most_missed, Status::bad_record);
    SecretBytes key = key_;
    for (; missed != 0; --missed) key = crypto::hmac("SHA256", key, {});
    std::optional<SecretBytes> content =
        crypto::aead_decrypt(record_cipher, key, nonce_of(MessageType::record, 0), {}, encrypted);
    if (!content) throw Refused{Status::bad_record};
    key_ = crypto::hmac("SHA256", key, {});
    return std::move(*content);
}

void Responder::pin(const VerifiedManifest& manifest) {
    if (!has_tenant() || manifest.serial > manifest_->serial)
        manifest_ = std::make_unique<VerifiedManifest>(manifest);
    raise_least_serial(manifest.serial);
}

void Responder::check_same_tenant(const VerifiedManifest& manifest) const {
    if (!has_tenant()) return;
    require(manifest.tenant == manifest_->tenant, Status::wrong_tenant);
    require(manifest.gateway == manifest_->gateway, Status::wrong_gateway);
    require(manifest.serial >= least_serial_, Status::old_policy);
}

Buffer Responder::answer(Bytes message, const std::optional<Report>& target) {
    require(Reader(message.from(1)).get<uint16_t>() == channel_version, Status::bad_version);
    const auto hello = decode<Hello>(message.from(1));
    VerifiedManifest manifest = VerifiedManifest::read(hello.claims.tenant, hello.manifest);
    check_claims(hello.claims, initiator_role_, manifest);
    check_same_tenant(manifest);
    require(manifest.allows(own_role_, own_report().measurement()), Status::wrong_measurement);

    const auto exchanged = crypto::make_key_exchange(key_exchange_method)->respond(hello.claims.share);
    if (!exchanged) throw Malformed();
    const HelloResponse answer{claims_of(own_role_, manifest, exchanged->value), platform::protection(),
                               enclave_id()};
    const Digest transcript = transcript_of(message, answer);
    pending_.reset(new Pending{std::move(manifest), transcript, exchanged->secret});
    if (identity_key_ != nullptr)
        return encode(MessageType::answer, answer,
                      make_certificate_proof(*identity_key_, transcript, MessageType::answer));
    return encode(MessageType::answer, answer,
                  make_report(target ? target : hello.target, transcript, MessageType::answer));
}

void Responder::check_proof(Bytes message) {
    require(pending_ != nullptr, Status::stale_proof);
    const auto proof = decode<Bytes>(message.from(1));
    const auto& [manifest, transcript, secret] = *pending_;
    EnclaveCertificate certificate;
    if (initiator_role_ == Role::tenant) {
        require(crypto::verify_ed25519(manifest.tenant, join(text_bytes(proof_label), transcript), proof),
                Status::stale_proof);
    } else if (identity_key_ != nullptr) {
        certificate = verify_certificate_proof(decode<CertificateProof>(proof), manifest, initiator_role_,
                                               transcript, MessageType::proof);
        require(required_scope_.admits(certificate.scope), Status::withdrawn);
    } else {
        verify_report(decode<Report>(proof), manifest, initiator_role_, transcript, MessageType::proof);
    }
    check_same_tenant(manifest);  // it may have been pinned since the hello
    Records records(channel_key(secret, transcript));
    Ratchet ratchet = ratchet_for(initiator_role_, secret, transcript);
    const std::unique_ptr<Pending> proven = std::move(pending_);
    manifest_ = std::make_unique<VerifiedManifest>(std::move(proven->manifest));
    if (initiator_role_ != Role::tenant) raise_least_serial(manifest_->serial);
    records_ = std::move(records);
    ratchet_ = std::move(ratchet);
    last_received_ = 0;
    certificate_ = std::move(certificate);
}

std::optional<SecretBytes> Responder::decrypt(Bytes record) {
    DecryptedRecord decrypted = records_.decrypt(MessageType::record, record);
    const bool next = decrypted.number == last_received_ + 1;
    if (own_role_ == Role::endpoint && identity_key_ != nullptr && !next) return std::nullopt;
    require(next || (last_received_ != 0 && decrypted.number > last_received_), Status::bad_record);
    if (ratchet_.keyed())
        decrypted.content = ratchet_.decrypt(decrypted.content, decrypted.number - last_received_ - 1);
    last_received_ = decrypted.number;
    return std::move(decrypted.content);
}

EnclaveId Responder::enclave_id() {
    while (enclave_id_ == 0) enclave_id_ = decode<EnclaveId>(crypto::random(sizeof enclave_id_));
    return enclave_id_;
}

// It changes nothing unless it succeeds.
Buffer Initiator::encrypt(Bytes content) {
    Records records = records_;
    Ratchet ratchet = ratchet_;
    Buffer record = ratchet.keyed() ? records.encrypt(MessageType::record, ratchet.encrypt(content))
                                    : records.encrypt(MessageType::record, content);
    records_ = std::move(records);
    ratchet_ = std::move(ratchet);
    return record;
}

Buffer Initiator::hello(const VerifiedManifest& manifest) {
    pending_ = std::make_unique<Pending>();
    Hello hello{channel_version,
                claims_of(own_role_, manifest, pending_->key_exchange->initiate()),
                manifest.signed_manifest,
                {}};
    if (identity_key_ == nullptr) hello.target = own_report();
    return pending_->hello = encode(MessageType::hello, hello);
}

// An answer that fails leaves the hello waiting for a better one.
Buffer Initiator::prove(const VerifiedManifest& manifest, Bytes message) {
    require(pending_ != nullptr, Status::stale_proof);
    Reader reader(message);
    expect(reader.get<MessageType>() == MessageType::answer);
    const auto answer = reader.get<HelloResponse>();
    const Digest transcript = transcript_of(pending_->hello, answer);
    EnclaveCertificate certificate;
    Buffer proof;
    if (identity_key_ != nullptr) {
        certificate = verify_certificate_proof(decode<CertificateProof>(reader.rest()), manifest, responder_role_,
                                               transcript, MessageType::answer);
        require(certificate.endpoint == endpoint_, Status::bad_certificate);
        proof = encode(make_certificate_proof(*identity_key_, transcript, MessageType::proof));
    } else {
        const auto report = decode<Report>(reader.rest());
        certificate.measurement = verify_report(report, manifest, responder_role_, transcript, MessageType::answer);
        proof = encode(make_report(report, transcript, MessageType::proof));
    }
    check_claims(answer.claims, responder_role_, manifest);

    const std::unique_ptr<Pending> answered = std::move(pending_);
    const std::optional<SecretBytes> secret = answered->key_exchange->complete(answer.claims.share);
    if (!secret) throw Malformed();
    Records records(channel_key(*secret, transcript));
    ratchet_ = ratchet_for(own_role_, *secret, transcript);
    records_ = std::move(records);
    last_received_ = 0;
    certificate_ = std::move(certificate);
    enclave_id_ = answer.enclave;
    return encode(MessageType::proof, proof);
}

SecretBytes Initiator::decrypt_fresh(Bytes reply) {
    DecryptedRecord decrypted = records_.decrypt(MessageType::reply, reply);
    require(decrypted.number > last_received_, Status::bad_record);
    last_received_ = decrypted.number;
    return std::move(decrypted.content);
}

void Initiator::abandon() {
    pending_ = nullptr;
    if (connected()) records_ = Records(crypto::random<SecretBytes>(records_.key().size()));
}

}  // namespace egw::channel
