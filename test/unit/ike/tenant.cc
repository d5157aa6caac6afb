#include "tenant.hh"

#include <fstream>

#include "host/text.hh"

namespace egw::test {

ike::Proposals proposals(std::string_view spelling) {
    ike::Proposals all;
    for (const std::string_view one : host::split(spelling, ", ")) {
        all.emplace_back();
        for (const std::string_view name : host::split(one, "-")) {
            const auto* found =
                std::ranges::find_if(ike::algorithms, [&](const ike::Algorithm& it) { return it.name == name; });
            if (found == std::end(ike::algorithms)) throw std::invalid_argument(std::string(name));
            all.back().push_back(found->transform);
        }
    }
    return all;
}

// From the image's file: its build ID, or the hash in its SIGSTRUCT.
Digest measurement_of(const char* enclave) {
    static std::map<std::string, Digest> known;
    if (known.contains(enclave)) return known[enclave];
    const bool soft = options().backend == host::Backend::soft;
    const std::string stem = std::string(enclave) + "." + name_of(options().backend);
    std::stringstream file;
    file << std::ifstream(options().folder / (stem + (soft ? ".so" : ".signed.so"))).rdbuf();
    const std::string image = file.str();
    const Buffer bytes =
        host::parse_hex(soft ? "040000001400000003000000474e5500" : "06000000e10000000000010000000000");
    const std::string mark(bytes.begin(), bytes.end());
    const size_t start = soft ? image.find(mark) + mark.size() : image.rfind(mark) + 960;
    MutableBytes(known[enclave]).set(0, text_bytes(image).slice(start, soft ? 20 : 32));
    return known[enclave];
}

Tenant::Tenant() : key_(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519")) {
    size_t size = claimed_key.size();
    must(EVP_PKEY_get_raw_public_key(key_.get(), claimed_key.data(), &size));
    manifest = {policy_format, 5, 1'700'000'000, "gateway", {measurement_of("ike")}, {measurement_of("esp")}};
}

std::array<uint8_t, 64> Tenant::sign(std::string_view label, Bytes data) const {
    const Buffer message = join(text_bytes(label), data);
    const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
    std::array<uint8_t, 64> signature{};
    size_t size = signature.size();
    must(EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get()));
    must(EVP_DigestSign(context.get(), signature.data(), &size, message.data(), message.size()));
    return signature;
}

Buffer Tenant::hello(const ike::Rules& rules) {
    manifest.rules = crypto::sha256(encode(rules));
    const Claims claims{role, claimed_key, manifest.gateway,
                        decode<PublicKey>(share_.emplace("X25519").public_value())};
    const SignedManifest signed_manifest{encode(manifest), sign(manifest_label, encode(manifest))};
    return hello_ = encode(Step::hello, Hello{channel_version, claims, signed_manifest, std::nullopt});
}

Buffer Tenant::proof(Bytes answer_message) {
    const auto answer = decode<Answer>(answer_message.from(1));
    const Digest transcript = crypto::sha256(join(hello_, encode(answer.claims, answer.protection)));
    channel_key_ = crypto::hmac("SHA256", transcript, share_.value().agree(answer.claims.share).value());
    return encode(Step::proof, copy_of(sign(proof_label, transcript)));
}

Buffer Tenant::record(const ike::Rules& rules) {
    const Buffer encoded = encode(rules);
    const Buffer content = encode(ike::Provisions{encoded, {{text_bytes(shared_key), {}, {}}}});
    const uint64_t number = 1;
    return join(encode(Step::record, number),
                crypto::seal("AES-256-GCM", channel_key_, encode(uint32_t{0}, number), {}, content));
}

void Tenant::provision(host::IkeEnclave& enclave, const ike::Rules& rules) {
    enclave.provision(proof(enclave.provision(hello(rules))));
    enclave.provision(record(rules));
}

}  // namespace egw::test
