#include "common/provisioning.hh"

namespace egw::channel {
namespace {

constexpr const char* sealing_cipher = "AES-128-GCM";
constexpr size_t sealing_key_size = 16;
constexpr std::array<uint8_t, 12> sealing_nonce{};

// In a SealedState's box. The host keeps the tenant's record too, and this opens it.
struct SealedSecrets {
    PublicKey tenant{};
    Signed manifest;
    Digest record{};
    Bytes channel_key;
    Bytes private_key;

    auto fields() { return std::tie(tenant, manifest, record, channel_key, private_key); }
};

SecretBytes sealing_key(const SealingSalt& salt) {
    SecretBytes key(sealing_key_size);
    require(platform::derive_sealing_key(salt, key), Status::bad_sealed_state);
    return key;
}

}  // namespace

Buffer Provisioning::process_message(Bytes message) {
    std::optional<Report> target;
    if (message_type(message) == MessageType::with_target) {
        Reader reader(message.from(1));
        target = reader.get<Report>();
        message = reader.rest();
        expect(message_type(message) == MessageType::attest || message_type(message) == MessageType::hello);
    }
    switch (message_type(message)) {
        case MessageType::attest:
            return attest(message.from(1), target);
        case MessageType::hello:
            return responder_.answer(message, target);
        case MessageType::proof:
            return accept_proof(message);
        case MessageType::restore:
            restore(message.from(1));
            return {};
        case MessageType::status:
            return sign_status(message.from(1), {});
        case MessageType::dry_run:
            return dry_run(message.from(1));
        default:
            return apply_record(message);
    }
}

EvidenceClaims Provisioning::claims() {
    EvidenceClaims claims{own_role_, platform::protection(), responder_.enclave_id(), {}, {}};
    if (provisioned()) {
        claims.tenant = manifest_->tenant;
        claims.gateway = manifest_->gateway;
        claims.serial = std::max(manifest_->serial, gateway_serial);
    }
    return claims;
}

Buffer Provisioning::attest(Bytes nonce, const std::optional<Report>& target) {
    expect(nonce.size() == sizeof(Digest));
    const Digest subject = crypto::sha256(join(nonce, encode(claims())));
    return encode(MessageType::evidence, claims(), make_report(target, subject, MessageType::evidence));
}

Buffer Provisioning::sign_status(Bytes nonce, Bytes description) {
    expect(nonce.size() == sizeof(Digest));
    require(provisioned(), Status::no_policy);
    const Digest subject = crypto::sha256(join(nonce, encode(claims(), description)));
    return encode(MessageType::status, claims(), description,
                  make_certificate_proof(identity_key_, subject, MessageType::status));
}

// Whoever could open an earlier enclave's sealed state has its key. So a restored key is never certified again.
Buffer Provisioning::accept_proof(Bytes proof) {
    responder_.check_proof(proof);
    if (own_key_.empty()) own_key_ = crypto::random<SecretBytes>(sizeof(PublicKey));
    return responder_.records().encrypt(MessageType::reply, crypto::ed25519_public_key(own_key_));
}

Buffer Provisioning::apply_record(Bytes record) {
    const std::optional<SecretBytes> content = responder_.decrypt(record);
    if (!content) throw Refused{Status::bad_record};
    const bool sealed = enforce(responder_.manifest(), *content, own_key_);
    return encode(Receipt{responder_.records().encrypt(MessageType::reply, encode(manifest_->serial)),
                          sealed ? seal(*manifest_, record) : Buffer()});
}

Buffer Provisioning::dry_run(Bytes record) {
    const DecryptedRecord decrypted = responder_.records().decrypt(MessageType::record, record);
    require(decrypted.number == responder_.last_received() + 1, Status::bad_record);
    const VerifiedManifest& manifest = responder_.manifest();
    Reader reader(decrypted.content);
    const ProvisioningHeader header = reader.get<ProvisioningHeader>();
    check_epoch(manifest);
    if (check_ != nullptr) check_(manifest, reader.rest());
    return header.seal ? seal(manifest, record) : Buffer();
}

void Provisioning::check_epoch(const VerifiedManifest& manifest) const {
    require(!provisioned() || manifest.scope.epoch >= manifest_->scope.epoch, Status::old_epoch);
}

// Returns whether the tenant lets it be sealed.
bool Provisioning::enforce(const VerifiedManifest& manifest, Bytes content, Bytes private_key) {
    check_epoch(manifest);
    Reader reader(content);
    ProvisioningHeader header = reader.get<ProvisioningHeader>();
    IdentityKey identity_key{join<SecretBytes>(private_key), std::move(header.certificate)};
    auto copy = std::make_unique<VerifiedManifest>(manifest);
    apply_(manifest, reader.rest());
    manifest_ = std::move(copy);
    responder_.raise_least_serial(manifest.serial);
    identity_key_ = std::move(identity_key);
    return header.seal;
}

Buffer Provisioning::seal(const VerifiedManifest& manifest, Bytes record) {
    const SealedSecrets secrets{manifest.tenant, manifest.signed_manifest, crypto::sha256(record),
                                responder_.records().key(), own_key_};
    SealedState state{
        sealed_state_format, decode<Digest>(own_report().measurement()), platform::new_sealing_salt(), {}};
    state.box = crypto::aead_encrypt(sealing_cipher, sealing_key(state.salt), sealing_nonce, {},
                                     encode<SecretBytes>(secrets));
    return encode(state);
}

// Only a fresh enclave takes it, so it never undoes what the tenant has since told this one. No SA is in it.
void Provisioning::restore(Bytes message) {
    require(!claimed(), Status::has_policy);
    Reader reader(message);
    const auto given = reader.get<Bytes>();
    const Bytes record = reader.rest();
    require(Reader(given).get<uint16_t>() == sealed_state_format, Status::bad_version);
    const auto state = decode<SealedState>(given);
    require(same(state.measurement, own_report().measurement()), Status::sealed_elsewhere);
    const std::optional<SecretBytes> content =
        crypto::aead_decrypt(sealing_cipher, sealing_key(state.salt), sealing_nonce, {}, state.box);
    if (!content) throw Refused{Status::bad_sealed_state};
    const auto secrets = decode<SealedSecrets>(*content);
    require(crypto::sha256(record) == secrets.record, Status::bad_sealed_state);

    const VerifiedManifest manifest = VerifiedManifest::read(secrets.tenant, secrets.manifest);
    const SecretBytes provisions =
        Records(join<SecretBytes>(secrets.channel_key)).decrypt(MessageType::record, record).content;
    require(Reader(provisions).get<ProvisioningHeader>().seal, Status::bad_sealed_state);
    enforce(manifest, provisions, secrets.private_key);
    responder_.pin(manifest);
}

}  // namespace egw::channel
