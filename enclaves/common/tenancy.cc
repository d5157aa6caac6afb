#include "common/tenancy.hh"

namespace egw::channel {
namespace {

constexpr const char* sealing_cipher = "AES-128-GCM";
constexpr size_t sealing_key_size = 16;
constexpr std::array<uint8_t, 12> sealing_nonce{};

// In a SealedState's box. The host keeps the tenant's record too, and this opens it.
struct Kept {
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

Grant read_grant(const Mandate& mandate, Reader& reader) {
    return mandate.manifest.format == first_policy_format ? Grant() : reader.get<Grant>();
}

}  // namespace

Buffer Tenancy::take(Bytes message) {
    std::optional<Report> addressee;
    if (step_of(message) == Step::addressed) {
        Reader reader(message.from(1));
        addressee = reader.get<Report>();
        message = reader.rest();
        expect(step_of(message) == Step::attest || step_of(message) == Step::hello);
    }
    switch (step_of(message)) {
        case Step::attest:
            return attest(message.from(1), addressee);
        case Step::hello:
            return listener_.answer(message, addressee);
        case Step::proof:
            return welcome(message);
        case Step::restore:
            restore(message.from(1));
            return {};
        case Step::dry_run:
            return dry_run(message.from(1));
        default:
            return take_record(message);
    }
}

Buffer Tenancy::attest(Bytes nonce, const std::optional<Report>& addressee) const {
    expect(nonce.size() == sizeof(Digest));
    Statement statement{own_, platform::protection(), {}, {}};
    if (provisioned()) {
        statement.tenant = mandate_->tenant;
        statement.gateway = mandate_->manifest.gateway;
        statement.serial = std::max(mandate_->manifest.serial, gateways_serial);
    }
    const Digest subject = crypto::sha256(join(nonce, encode(statement)));
    return encode(Step::evidence, statement, report_for(addressee, subject, Step::evidence));
}

Buffer Tenancy::welcome(Bytes proof) {
    listener_.check_proof(proof);
    if (passport_.private_key.empty()) passport_.private_key = crypto::random<SecretBytes>(sizeof(PublicKey));
    return listener_.records().seal(Step::reply, crypto::ed25519_public_key(passport_.private_key));
}

Buffer Tenancy::take_record(Bytes record) {
    const std::optional<SecretBytes> content = listener_.open(record);
    if (!content) throw Refused{Status::bad_record};
    const bool sealed = enforce(listener_.mandate(), *content);
    return encode(Receipt{listener_.records().seal(Step::reply, encode(mandate_->manifest.serial)),
                          sealed ? seal(*mandate_, record) : Buffer()});
}

Buffer Tenancy::dry_run(Bytes record) {
    const Opened opened = listener_.records().open(Step::record, record);
    require(opened.number == listener_.last_opened() + 1, Status::bad_record);
    const Mandate& mandate = listener_.mandate();
    Reader reader(opened.content);
    const Grant grant = read_grant(mandate, reader);
    if (check_ != nullptr) check_(mandate, reader.rest());
    return grant.seal ? seal(mandate, record) : Buffer();
}

// Returns whether the tenant lets it be sealed.
bool Tenancy::enforce(const Mandate& mandate, Bytes content) {
    Reader reader(content);
    Grant grant = read_grant(mandate, reader);
    auto kept = std::make_unique<Mandate>(mandate);
    apply_(mandate, reader.rest());
    mandate_ = std::move(kept);
    listener_.raise_least_serial(mandate.manifest.serial);
    passport_.certificate = std::move(grant.certificate);
    return grant.seal;
}

Buffer Tenancy::seal(const Mandate& mandate, Bytes record) {
    const Kept kept{mandate.tenant, mandate.signed_manifest, crypto::sha256(record), listener_.records().key(),
                    passport_.private_key};
    SealedState state{
        sealed_state_format, decode<Digest>(own_report().measurement()), platform::new_sealing_salt(), {}};
    state.box = crypto::seal(sealing_cipher, sealing_key(state.salt), sealing_nonce, {}, encode<SecretBytes>(kept));
    return encode(state);
}

// Only a fresh enclave takes it, so it never undoes what the tenant has since told this one. No SA is in it.
void Tenancy::restore(Bytes message) {
    require(!claimed(), Status::has_policy);
    Reader reader(message);
    const auto given = reader.get<Bytes>();
    const Bytes record = reader.rest();
    require(Reader(given).get<uint16_t>() == sealed_state_format, Status::bad_version);
    const auto state = decode<SealedState>(given);
    require(same(state.measurement, own_report().measurement()), Status::sealed_elsewhere);
    const std::optional<SecretBytes> content =
        crypto::open(sealing_cipher, sealing_key(state.salt), sealing_nonce, {}, state.box);
    if (!content) throw Refused{Status::bad_sealed_state};
    const auto kept = decode<Kept>(*content);
    require(crypto::sha256(record) == kept.record, Status::bad_sealed_state);

    const Mandate mandate = Mandate::read(kept.tenant, kept.manifest);
    listener_.pin(mandate);
    passport_.private_key = join<SecretBytes>(kept.private_key);
    enforce(mandate, Records(join<SecretBytes>(kept.channel_key)).open(Step::record, record).content);
}

}  // namespace egw::channel
