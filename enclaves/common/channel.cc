#include "common/channel.hh"

namespace egw::channel {
namespace {

constexpr const char* record_cipher = "AES-256-GCM";
constexpr uint64_t most_missed = 1 << 16;  // records in a row

Buffer nonce_of(Step step, uint64_t number) {
    return encode(uint32_t{step == Step::reply}, number);
}

Digest transcript_of(Bytes hello, const Answer& answer) {
    return crypto::sha256(join(hello, encode(answer)));
}

SecretBytes channel_key(crypto::KeyShare& own, const PublicKey& peer, const Digest& transcript) {
    const std::optional<SecretBytes> secret = own.agree(peer);
    if (!secret) throw Malformed();
    return crypto::hmac("SHA256", transcript, *secret);
}

void check_claims(const Claims& claims, Role role, const Mandate& mandate) {
    require(claims.role == role, Status::wrong_role);
    require(claims.tenant == mandate.tenant, Status::wrong_tenant);
    require(claims.gateway == mandate.manifest.gateway, Status::wrong_gateway);
}

Claims claims_of(Role role, const Mandate& mandate, const crypto::KeyShare& share) {
    return {role, mandate.tenant, mandate.manifest.gateway, decode<PublicKey>(share.public_value())};
}

}  // namespace

Buffer Records::seal(Step step, Bytes content) {
    const uint64_t number = ++last_sealed_;
    return join(encode(step, number), crypto::seal(record_cipher, key_, nonce_of(step, number), {}, content));
}

Opened Records::open(Step step, Bytes message) const {
    Reader reader(message);
    expect(reader.get<Step>() == step);
    const auto number = reader.get<uint64_t>();
    require(keyed(), Status::bad_record);
    std::optional<SecretBytes> content =
        crypto::open(record_cipher, key_, nonce_of(step, number), {}, reader.rest());
    if (!content) throw Refused{Status::bad_record};
    return {number, std::move(*content)};
}

void Listener::pin(const Mandate& mandate) {
    if (!has_tenant() || mandate.manifest.serial > mandate_->manifest.serial)
        mandate_ = std::make_unique<Mandate>(mandate);
    raise_least_serial(mandate.manifest.serial);
}

void Listener::check_succession(const Mandate& mandate) const {
    if (!has_tenant()) return;
    require(mandate.tenant == mandate_->tenant, Status::wrong_tenant);
    require(mandate.manifest.gateway == mandate_->manifest.gateway, Status::wrong_gateway);
    require(mandate.manifest.serial >= least_serial_, Status::old_policy);
}

Buffer Listener::answer(Bytes message, const std::optional<Report>& addressee) {
    require(Reader(message.from(1)).get<uint16_t>() == channel_version, Status::bad_version);
    const auto hello = decode<Hello>(message.from(1));
    Mandate mandate = Mandate::read(hello.claims.tenant, hello.manifest);
    check_claims(hello.claims, caller_, mandate);
    check_succession(mandate);
    require(mandate.names(own_, own_report().measurement()), Status::wrong_measurement);

    crypto::KeyShare share("X25519");
    const Answer answer{claims_of(own_, mandate, share), platform::protection()};
    const Digest transcript = transcript_of(message, answer);
    pending_.reset(new Pending{std::move(mandate), transcript, channel_key(share, hello.claims.share, transcript)});
    if (passport_ != nullptr)
        return encode(Step::answer, answer, voucher_for(*passport_, transcript, Step::answer));
    return encode(Step::answer, answer,
                  report_for(addressee ? addressee : hello.addressee, transcript, Step::answer));
}

void Listener::check_proof(Bytes message) {
    require(pending_ != nullptr, Status::stale_proof);
    const auto proof = decode<Bytes>(message.from(1));
    const auto& [mandate, transcript, key] = *pending_;
    EnclaveCertificate certificate;
    if (caller_ == Role::tenant) {
        require(crypto::verify_ed25519(mandate.tenant, join(text_bytes(proof_label), transcript), proof),
                Status::stale_proof);
    } else if (passport_ != nullptr) {
        certificate = check_voucher(decode<Voucher>(proof), mandate, caller_, transcript, Step::proof);
    } else {
        check_report(decode<Report>(proof), mandate, caller_, transcript, Step::proof);
    }
    check_succession(mandate);  // it may have been pinned since the hello
    const std::unique_ptr<Pending> proven = std::move(pending_);
    mandate_ = std::make_unique<Mandate>(std::move(proven->mandate));
    if (caller_ != Role::tenant) raise_least_serial(mandate_->manifest.serial);
    records_ = Records(std::move(proven->key));
    last_opened_ = 0;
    certificate_ = std::move(certificate);
}

std::optional<SecretBytes> Listener::open(Bytes record) {
    if (own_ == Role::esp) return open_ratcheted(record);
    Opened opened = records_.open(Step::record, record);
    const bool next = opened.number == last_opened_ + 1;
    if (own_ == Role::endpoint && passport_ != nullptr && !next) return std::nullopt;
    require(next || (last_opened_ != 0 && opened.number > last_opened_), Status::bad_record);
    last_opened_ = opened.number;
    return std::move(opened.content);
}

SecretBytes Listener::open_ratcheted(Bytes record) {
    expect(step_of(record) == Step::record);
    const auto number = Reader(record.from(sizeof(Step))).get<uint64_t>();
    const uint64_t missed = number - last_opened_ - 1;
    require(records_.keyed() && missed <= (last_opened_ != 0 ? most_missed : 0), Status::bad_record);
    Records later = records_;
    for (uint64_t i = 0; i < missed; ++i) later.ratchet();
    Opened opened = later.open(Step::record, record);
    later.ratchet();
    records_ = std::move(later);
    last_opened_ = number;
    return std::move(opened.content);
}

Buffer Caller::seal(Bytes content) {
    Records next = records_;
    Buffer record = next.seal(Step::record, content);
    if (listener_ == Role::esp) next.ratchet();
    records_ = std::move(next);
    return record;
}

Buffer Caller::hello(const Mandate& mandate) {
    pending_ = std::make_unique<Pending>();
    Hello hello{channel_version, claims_of(own_, mandate, pending_->share), mandate.signed_manifest, {}};
    if (passport_ == nullptr) hello.addressee = own_report();
    return pending_->hello = encode(Step::hello, hello);
}

// An answer that fails leaves the hello waiting for a better one.
Buffer Caller::prove(const Mandate& mandate, Bytes message) {
    require(pending_ != nullptr, Status::stale_proof);
    Reader reader(message);
    expect(reader.get<Step>() == Step::answer);
    const auto answer = reader.get<Answer>();
    const Digest transcript = transcript_of(pending_->hello, answer);
    Digest measurement{};
    Buffer proof;
    if (passport_ != nullptr) {
        const EnclaveCertificate certificate =
            check_voucher(decode<Voucher>(reader.rest()), mandate, listener_, transcript, Step::answer);
        require(certificate.endpoint == endpoint_, Status::bad_certificate);
        measurement = certificate.measurement;
        proof = encode(voucher_for(*passport_, transcript, Step::proof));
    } else {
        const auto report = decode<Report>(reader.rest());
        measurement = check_report(report, mandate, listener_, transcript, Step::answer);
        proof = encode(report_for(report, transcript, Step::proof));
    }
    check_claims(answer.claims, listener_, mandate);

    const std::unique_ptr<Pending> answered = std::move(pending_);
    records_ = Records(channel_key(answered->share, answer.claims.share, transcript));
    last_opened_ = 0;
    measurement_ = measurement;
    return encode(Step::proof, proof);
}

SecretBytes Caller::open_fresh(Bytes reply) {
    Opened opened = records_.open(Step::reply, reply);
    require(opened.number > last_opened_, Status::bad_record);
    last_opened_ = opened.number;
    return std::move(opened.content);
}

void Caller::abandon() {
    pending_ = nullptr;
    if (connected()) records_ = Records(crypto::random<SecretBytes>(records_.key().size()));
}

}  // namespace egw::channel
