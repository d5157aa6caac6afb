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
        case MessageType::dry_run:
            return dry_run(message.from(1));
        default:
            return apply_record(message);
    }
}

Buffer Provisioning::attest(Bytes nonce, const std::optional<Report>& target) const {
    expect(nonce.size() == sizeof(Digest));
    EvidenceClaims claims{own_role_, platform::protection(), {}, {}};
    if (provisioned()) {
        claims.tenant = manifest_->tenant;
        claims.gateway = manifest_->gateway;
        claims.serial = std::max(manifest_->serial, gateway_serial);
    }
    const Digest subject = crypto::sha256(join(nonce, encode(claims)));
    return encode(MessageType::evidence, claims, make_report(target, subject, MessageType::evidence));
}

Buffer Provisioning::accept_proof(Bytes proof) {
    responder_.check_proof(proof);
    if (identity_key_.private_key.empty())
        identity_key_.private_key = crypto::random<SecretBytes>(sizeof(PublicKey));
    return responder_.records().encrypt(MessageType::reply, crypto::ed25519_public_key(identity_key_.private_key));
}

Buffer Provisioning::apply_record(Bytes record) {
    const std::optional<SecretBytes> content = responder_.decrypt(record);
    if (!content) throw Refused{Status::bad_record};
    const bool sealed = enforce(responder_.manifest(), *content);
    return encode(Receipt{responder_.records().encrypt(MessageType::reply, encode(manifest_->serial)),
                          sealed ? seal(*manifest_, record) : Buffer()});
}

Buffer Provisioning::dry_run(Bytes record) {
    const DecryptedRecord decrypted = responder_.records().decrypt(MessageType::record, record);
    require(decrypted.number == responder_.last_received() + 1, Status::bad_record);
    const VerifiedManifest& manifest = responder_.manifest();
    Reader reader(decrypted.content);
    const ProvisioningHeader header = reader.get<ProvisioningHeader>();
    if (check_ != nullptr) check_(manifest, reader.rest());
    return header.seal ? seal(manifest, record) : Buffer();
}

// Returns whether the tenant lets it be sealed.
bool Provisioning::enforce(const VerifiedManifest& manifest, Bytes content) {
    Reader reader(content);
    ProvisioningHeader header = reader.get<ProvisioningHeader>();
    auto copy = std::make_unique<VerifiedManifest>(manifest);
    apply_(manifest, reader.rest());
    manifest_ = std::move(copy);
    responder_.raise_least_serial(manifest.serial);
    identity_key_.certificate = std::move(header.certificate);
    return header.seal;
}

Buffer Provisioning::seal(const VerifiedManifest& manifest, Bytes record) {
    const SealedSecrets secrets{manifest.tenant, manifest.signed_manifest, crypto::sha256(record),
                                responder_.records().key(), identity_key_.private_key};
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
    responder_.pin(manifest);
    identity_key_.private_key = join<SecretBytes>(secrets.private_key);
    enforce(manifest, Records(join<SecretBytes>(secrets.channel_key)).decrypt(MessageType::record, record).content);
}

}  // namespace egw::channel
