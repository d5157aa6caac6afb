#include "common/channel.hh"

#include <algorithm>

namespace egw::channel {
namespace {

constexpr const char* record_cipher = "AES-256-GCM";

Buffer record_nonce(uint64_t number) {
    return encode(uint32_t{0}, number);
}

Digest transcript_of(Bytes hello, const Answer& answer) {
    return crypto::sha256(join(hello, encode(answer.claims, answer.protection)));
}

std::array<uint8_t, 64> report_data(const Digest& transcript, Step step) {
    std::array<uint8_t, 64> data{};
    MutableBytes(data).set(0, encode(transcript, step));
    return data;
}

SecretBytes channel_key(crypto::KeyShare& own, const PublicKey& peer, const Digest& transcript) {
    const std::optional<SecretBytes> secret = own.agree(peer);
    if (!secret) throw Malformed();
    return crypto::hmac("SHA256", transcript, *secret);
}

Report own_report() {
    return platform::make_report(std::nullopt, {});
}

void check_measurement(const Report& report, Role role, const Manifest& manifest) {
    const std::vector<Digest>& named = role == Role::ike ? manifest.ike_measurements : manifest.esp_measurements;
    const auto matches = [&](const Digest& one) { return same(one, report.measurement()); };
    require(std::any_of(named.begin(), named.end(), matches), Status::wrong_measurement);
}

// The host can read a debug enclave, whatever its measurement.
void check_report(const Report& report, Role role, const Manifest& manifest, Bytes data) {
    require(platform::verify_report(report) && same(report.data(), data) && report.debug() == own_report().debug(),
            Status::bad_report);
    check_measurement(report, role, manifest);
}

void check_claims(const Claims& claims, Role role, const Mandate& mandate) {
    require(claims.role == role, Status::wrong_role);
    require(claims.tenant == mandate.tenant, Status::wrong_tenant);
    require(claims.gateway == mandate.manifest.gateway, Status::wrong_gateway);
}

Mandate read_mandate(const PublicKey& tenant, const SignedManifest& given) {
    require(crypto::verify_ed25519(tenant, join(text_bytes(manifest_label), given.manifest), given.signature),
            Status::bad_signature);
    require(Reader(given.manifest).get<uint16_t>() == policy_format, Status::bad_version);
    return {tenant, given, decode<Manifest>(given.manifest)};
}

Claims claims_of(Role role, const Mandate& mandate, const crypto::KeyShare& share) {
    return {role, mandate.tenant, mandate.manifest.gateway, decode<PublicKey>(share.public_value())};
}

}  // namespace

Buffer Listener::answer(Bytes message) {
    require(Reader(message.from(1)).get<uint16_t>() == channel_version, Status::bad_version);
    const auto hello = decode<Hello>(message.from(1));
    Mandate mandate = read_mandate(hello.claims.tenant, hello.manifest);
    check_claims(hello.claims, caller_, mandate);
    if (has_tenant()) {
        check_claims(hello.claims, caller_, *mandate_);
        require(mandate.manifest.serial >= mandate_->manifest.serial, Status::old_policy);
    }
    check_measurement(own_report(), own_, mandate.manifest);

    crypto::KeyShare share("X25519");
    Answer answer{claims_of(own_, mandate, share), platform::protection(), {}};
    const Digest transcript = transcript_of(message, answer);
    answer.report = platform::make_report(hello.addressee, report_data(transcript, Step::answer));
    pending_.reset(new Pending{std::move(mandate), transcript, channel_key(share, hello.claims.share, transcript)});
    return encode(Step::answer, answer);
}

void Listener::check_proof(Bytes proof) {
    require(pending_ != nullptr, Status::wrong_state);
    const std::unique_ptr<Pending> pending = std::move(pending_);
    const Mandate& mandate = pending->mandate;
    if (caller_ == Role::tenant) {
        require(crypto::verify_ed25519(mandate.tenant, join(text_bytes(proof_label), pending->transcript), proof),
                Status::bad_signature);
    } else {
        check_report(decode<Report>(proof), caller_, mandate.manifest,
                     report_data(pending->transcript, Step::proof));
    }
    mandate_ = std::make_unique<Mandate>(mandate);
    key_ = std::move(pending->key);
    last_number_ = 0;
}

SecretBytes Listener::open(Reader& record) {
    const auto number = record.get<uint64_t>();
    require(has_tenant() && number > last_number_, Status::bad_record);
    std::optional<SecretBytes> content = crypto::open(record_cipher, key_, record_nonce(number), {}, record.rest());
    if (!content) throw Refused{Status::bad_record};
    last_number_ = number;
    return std::move(*content);
}

Buffer Caller::hello(const Mandate& mandate) {
    pending_ = std::make_unique<Pending>();
    const Hello hello{channel_version, claims_of(own_, mandate, pending_->share), mandate.signed_manifest,
                      own_report()};
    return pending_->hello = encode(Step::hello, hello);
}

Buffer Caller::prove(const Mandate& mandate, Bytes message) {
    require(pending_ != nullptr, Status::wrong_state);
    const std::unique_ptr<Pending> pending = std::move(pending_);
    Reader reader(message);
    expect(reader.get<Step>() == Step::answer);
    const auto answer = decode<Answer>(reader.rest());
    const Digest transcript = transcript_of(pending->hello, answer);
    check_report(answer.report, listener_, mandate.manifest, report_data(transcript, Step::answer));
    check_claims(answer.claims, listener_, mandate);

    key_ = channel_key(pending->share, answer.claims.share, transcript);
    last_number_ = 0;
    return encode(Step::proof, encode(platform::make_report(answer.report, report_data(transcript, Step::proof))));
}

Buffer Caller::seal(Bytes content) {
    const uint64_t number = ++last_number_;
    return join(encode(Step::record, number), crypto::seal(record_cipher, key_, record_nonce(number), {}, content));
}

}  // namespace egw::channel
