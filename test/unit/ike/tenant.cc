#include "tenant.hh"

#include "features/clients/messages.hh"

#include "host/text.hh"

namespace egw::test {

ike::Proposals proposals(std::string_view spelling) {
    ike::Proposals all;
    for (const std::string_view one : host::split(spelling, ", ")) {
        all.emplace_back();
        for (const std::string_view name : host::split(one, "-")) {
            const bool additional = name.starts_with("ke");
            const std::string_view plain = additional ? name.substr(4) : name;
            const auto* found =
                std::ranges::find_if(ike::algorithms, [&](const ike::Algorithm& it) { return it.name == plain; });
            if (found == std::end(ike::algorithms) && plain != "none")
                throw std::invalid_argument(std::string(name));
            ike::Transform& added = all.back().emplace_back(plain != "none" ? found->transform : ike::Transform());
            if (additional)
                added.type = ike::TransformType(static_cast<int>(ike::TransformType::esn) + name[2] - '0');
        }
    }
    return all;
}

HelloResponse answer_in(Bytes message) {
    return Reader(message.from(1)).get<HelloResponse>();
}

Report report_in(Bytes message) {
    return decode<Report>(message.last(sizeof(Report)));
}

Tenant::Tenant() {
    claimed_key = crypto::ed25519_public_key(key_);
    manifest = {first_policy_format, 5, 1'700'000'000, "gateway", {measurement_of("ike")}, {measurement_of("esp")}};
}

Signature Tenant::sign(std::string_view label, Bytes data) const {
    return crypto::sign_ed25519(key_, join(text_bytes(label), data));
}

Buffer Tenant::encode_rules(const ike::TunnelSection& rules) const {
    if (newest_format()) {
        auto lists = revocation_lists;
        lists.resize(rules.authorities.size());
        return encode(rules, lists, route_based, authentication, paths, endpoint_mtu,
                      chains.value_or(ChainSection()), ClientSection());
    }
    return join(encode(rules), feature_sections ? encode(paths) : Buffer(), chains ? encode(*chains) : Buffer());
}

Buffer Tenant::hello(const ike::TunnelSection& rules) {
    manifest.rules = crypto::sha256(encode_rules(rules));
    if (newest_format()) manifest.format = policy_format;
    Buffer content = encode(manifest);
    if (chains || newest_format()) content = join(content, encode(std::vector{measurement_of("function")}));
    if (newest_format())
        content = join(content, encode(std::vector{measurement_of("esp")}, scope.value_or(CertificateScope())));
    return hello_with({content, sign(manifest_label, content)});
}

Buffer Tenant::hello_with(const Signed& signed_manifest) {
    key_exchange_ = crypto::make_key_exchange(channel::key_exchange_method);
    const Claims claims{role, claimed_key, manifest.gateway, key_exchange_->initiate()};
    return hello_ = encode(MessageType::hello, Hello{channel_version, claims, signed_manifest, std::nullopt});
}

Buffer Tenant::proof(Bytes answer_message) {
    const HelloResponse answer = answer_in(answer_message);
    const Digest transcript = crypto::sha256(join(hello_, encode(answer)));
    attested_ = decode<Digest>(report_in(answer_message).measurement());
    channel_key_ = crypto::hmac("SHA256", transcript, present(key_exchange_->complete(answer.claims.share)));
    return encode(MessageType::proof, copy_of(sign(proof_label, transcript)));
}

Buffer Tenant::provisioning_header(Bytes welcome, Role its_role, const std::string& name) const {
    EnclaveCertificate certificate{certificate_format, its_role, manifest.gateway, name, attested_};
    certificate.scope = scope.value_or(CertificateScope());
    certificate.serial = manifest.serial;
    if (const auto key = welcome.size() < 9 + crypto::tag_size
                             ? std::nullopt
                             : crypto::aead_decrypt("AES-256-GCM", channel_key_, encode(uint32_t{1}, uint64_t{1}),
                                                    {}, welcome.from(9)))
        certificate.key = decode<PublicKey>(*key);
    return encode(ProvisioningHeader{{encode(certificate), sign(certificate_label, encode(certificate))}, seal});
}

Buffer Tenant::encrypt_record(Bytes content) const {
    const uint64_t number = 1;
    return join(encode(MessageType::record, number),
                crypto::aead_encrypt("AES-256-GCM", channel_key_, encode(uint32_t{0}, number), {}, content));
}

Buffer Tenant::record(const ike::TunnelSection& rules, Bytes welcome, const std::string& endpoint) {
    const Buffer encoded = encode_rules(rules);
    ike::Provisions provisions{encoded, {{text_bytes(shared_key), private_key, chain}}};
    if (!ppk.empty()) provisions.credentials.push_back({text_bytes(ppk), {}, {}});
    const Buffer granted = provisioning_header(welcome, endpoint.empty() ? Role::ike : Role::endpoint, endpoint);
    return encrypt_record(join(granted, endpoint.empty() ? encode(provisions) : Buffer()));
}

namespace {

template <typename Enclave>
Buffer exchange(Tenant& tenant, Enclave& enclave, const ike::TunnelSection& rules, const std::string& endpoint) {
    const Buffer welcome = enclave.provision(tenant.proof(enclave.provision(tenant.hello(rules))));
    const Buffer record = tenant.record(rules, welcome, endpoint);
    const Buffer state = decode<Receipt>(enclave.provision(record)).sealed_state;
    return state.empty() ? state : join(encode(MessageType::restore, state), record);
}

}  // namespace

Buffer Tenant::provision(host::IkeEnclave& enclave, const ike::TunnelSection& rules) {
    return exchange(*this, enclave, rules, {});
}

Buffer Tenant::certify(host::EspEnclave& enclave, const std::string& endpoint) {
    return exchange(*this, enclave, {}, endpoint);
}

}  // namespace egw::test
