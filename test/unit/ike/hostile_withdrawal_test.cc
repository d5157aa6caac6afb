// Trust rules 9, 11 and 13: what the tenant withdraws stays withdrawn, and each enclave says so itself.
#include <openssl/x509.h>

#include "common/channel.hh"
#include "network.hh"

namespace egw::test {
namespace {

using ike::EndpointIntent;

PublicKey key_to_certify(Tenant& tenant, host::IkeEnclave& ike) {
    const Buffer welcome = ike.provision(tenant.proof(ike.provision(tenant.hello(Plan(1).policy()))));
    const auto header = decode<ProvisioningHeader>(tenant.provisioning_header(welcome, Role::ike, ""));
    return decode<EnclaveCertificate>(header.certificate.content).key;
}

ike::EndpointReply link(End& end, EndpointIntent intent, Bytes data = {}) {
    return end.ike->endpoint({intent, "vm1", data, host::parse_address("10.1.0.1"), 1500, {}});
}

TEST(HostileWithdrawal, ARestoredKeyIsNeverCertified) {
    Tenant tenant;
    tenant.seal = true;
    host::IkeEnclave first(options());
    host::IkeEnclave second(options());
    second.provision(tenant.provision(first, Plan(1).policy()));
    EXPECT_EQ(key_to_certify(tenant, first), key_to_certify(tenant, first));
    EXPECT_NE(key_to_certify(tenant, second), key_to_certify(tenant, first));
}

TEST(HostileWithdrawal, AForgedStateThatIsRefusedLeavesNothingBehind) {
    if (options().backend != host::Backend::soft) return;  // only there can a test know the sealing key
    Tenant tenant;
    tenant.seal = true;
    host::IkeEnclave first(options());
    const Buffer genuine = tenant.provision(first, Plan(1).policy());
    auto state = decode<SealedState>(Reader(Bytes(genuine).from(1)).get<Bytes>());
    const Buffer sealing_key = copy_of(Bytes(crypto::sha256(join(state.measurement, state.salt))).first(16));
    const SecretBytes box = present(crypto::aead_decrypt("AES-128-GCM", sealing_key, Buffer(12), {}, state.box));
    Reader secrets(box);
    const Buffer owner = encode(secrets.get<PublicKey>());
    const auto manifest = secrets.get<Signed>();
    secrets.get<Digest>();
    const auto channel_key = secrets.get<Buffer>();
    const Buffer hosts_key = crypto::random(32);

    for (const bool seal : {true, false}) {
        tenant.seal = seal;
        const Buffer record = tenant.record(Plan(seal ? 2 : 1).policy());  // the first is not the manifest's
        state.box =
            crypto::aead_encrypt("AES-128-GCM", sealing_key, Buffer(12), {},
                                 join(owner, encode(manifest, crypto::sha256(record), channel_key, hosts_key)));
        host::IkeEnclave ike(options());
        EXPECT_EQ(status_of([&] { ike.provision(join(encode(MessageType::restore, encode(state)), record)); }),
                  seal ? Status::bad_signature : Status::bad_sealed_state);
        Tenant another;
        EXPECT_NE(key_to_certify(another, ike), crypto::ed25519_public_key(hosts_key));
    }
}

TEST(HostileWithdrawal, WhatAnEndpointKnowsNowOpensNoEarlierRecord) {
    End end(Plan(1).protect(Action::relay));
    const auto measurement = decode<Digest>(channel::own_report().measurement());
    end.tenant.manifest.esp_measurements.push_back(measurement);
    end.lose_agent();
    channel::IdentityKey key{crypto::random<SecretBytes>(32), {}};
    const Buffer certificate = encode(EnclaveCertificate{certificate_format, Role::endpoint, "gateway", "vm1",
                                                         measurement, crypto::ed25519_public_key(key.private_key)});
    key.certificate = {certificate, end.tenant.sign(certificate_label, certificate)};
    channel::Responder endpoint(Role::endpoint, Role::ike, &key);
    endpoint.check_proof(
        link(end, EndpointIntent::receive, endpoint.answer(link(end, EndpointIntent::connect).message)).message);

    const Buffer record = link(end, EndpointIntent::new_hop, text_bytes(end.plan.rules.name)).message;
    const SecretBytes content = present(endpoint.decrypt(record));
    const SecretBytes later = endpoint.records().decrypt(MessageType::record, record).content;
    EXPECT_TRUE(std::ranges::search(later, present(Reader(content).get<SaUpdate>().delivery).inbound_keys).empty());
}

TEST(HostileWithdrawal, ANewEpochOrARealPolicyWithdrawsAnEndpointsCertificateAndItsKeys) {
    for (const CertificateScope scope : {CertificateScope{1, true}, CertificateScope{0, false}}) {
        for (const Action action : {Action::forward, Action::relay}) {
            Network network(Plan(1).protect(action));
            network.connect();
            End& end = network.one;
            end.tenant.scope = scope;
            network.update(end);
            network.run_for(5s);
            EXPECT_TRUE(network.to_vm("vm1") != Verdict::ok && network.from_vm("vm1") != Verdict::ok);
            end.tenant.certify(*end.vms["vm1"].esp, "vm1");
            network.run_for(10s);
            EXPECT_TRUE(network.reaches("vm1") && !network.reaches("vm2")) << end.log;
        }
    }
}

TEST(HostileWithdrawal, AnEndpointRefusesAGatewayOfAnEarlierEpochOrOfATrialEvenIfItsPolicyIsNewer) {
    for (const CertificateScope scope : {CertificateScope{1, true}, CertificateScope{0, false}}) {
        End end(Plan(1).protect(Action::relay));
        Gateway vm;
        end.tenant.scope = scope;
        --end.tenant.manifest.serial;
        end.tenant.certify(vm, "vm1");
        const Buffer answer = vm.process_channel_message(link(end, EndpointIntent::connect).message);
        const Buffer proof = link(end, EndpointIntent::receive, answer).message;
        EXPECT_EQ(status_of([&] { vm.process_channel_message(proof); }), Status::withdrawn);
    }
}

ike::GatewayStatus status_from(host::IkeEnclave& ike, const Digest& nonce, Bytes esp_reply) {
    const Buffer message = ike.status({nonce, true, esp_reply});
    Reader reader(Bytes(message).from(1));
    reader.get<EvidenceClaims>();
    return Reader(reader.get<Bytes>()).get<ike::GatewayStatus>();
}

TEST(HostileWithdrawal, OnlyTheWordOfEnclaveEspItselfConfirmsAPolicy) {
    Network network;
    network.connect();
    End& end = network.one;
    const Digest nonce{1};
    const auto ask = [&](host::EspEnclave& esp) { return esp.process_channel_message(end.ike->status({nonce})); };
    const Buffer earlier = ask(*end.esp);
    const ike::GatewayStatus before = status_from(*end.ike, nonce, earlier);
    EXPECT_EQ(before.esp_serial, 5U);
    EXPECT_EQ(before.tunnels.at(0).children.at(0).spi, end.children().at(0).spi);
    EXPECT_EQ(status_of([&] { status_from(*end.ike, Digest{2}, earlier); }), Status::bad_record);

    end.tenant.shared_key += "!";
    ++end.tenant.manifest.serial;
    end.tenant.provision(*end.ike, end.plan.policy());
    ASSERT_TRUE(network.carries());  // since the host keeps the policy from EnclaveESP
    EXPECT_NE(status_of([&] { ask(*end.esp); }), Status::ok);
    EXPECT_NE(status_of([&] { status_from(*end.ike, nonce, earlier); }), Status::ok);
    EXPECT_EQ(status_from(*end.ike, nonce, {}).esp_serial, std::nullopt);

    const ike::Pairing pairing = end.ike->pair(end.esp->process_channel_message(end.ike->hello()));
    end.esp->process_channel_message(pairing.proof);
    EXPECT_EQ(status_of([&] { ask(*end.esp); }), Status::bad_record);  // not before the keep list

    Gateway idle;
    pair(*end.ike, idle);
    const ike::GatewayStatus after = status_from(*end.ike, nonce, ask(idle));
    EXPECT_EQ(std::tuple(after.esp_serial, before.esp_replacements, after.esp_replacements),
              std::tuple(6U, 0U, 1U));
}

struct Authority {
    Authority() {
        const Owned<EVP_PKEY, EVP_PKEY_free> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
        const Owned<X509, X509_free> own(X509_new());
        X509_NAME* name = X509_get_subject_name(own.get());
        X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, Buffer{'c', 'a'}.data(), 2, -1, 0);
        X509_set_issuer_name(own.get(), name);
        X509_set_pubkey(own.get(), key.get());
        X509_gmtime_adj(X509_getm_notBefore(own.get()), 0);
        X509_gmtime_adj(X509_getm_notAfter(own.get()), 60);
        X509_sign(own.get(), key.get(), nullptr);
        certificate = to_der(i2d_X509, own.get());

        const Owned<X509_CRL, X509_CRL_free> list(X509_CRL_new());
        X509_CRL_set_issuer_name(list.get(), name);
        X509_CRL_set1_lastUpdate(list.get(), X509_get0_notBefore(own.get()));
        X509_CRL_sign(list.get(), key.get(), nullptr);
        revocation_list = to_der(i2d_X509_CRL, list.get());
    }

    template <typename Object>
    static Buffer to_der(int (*write)(const Object*, uint8_t**), const Object* object) {
        Buffer der(write(object, nullptr));
        uint8_t* next = der.data();
        write(object, &next);
        return der;
    }

    Buffer certificate, revocation_list;
};

TEST(HostileWithdrawal, TheEnclaveItselfRefusesACrlThatNoCaOfTheTunnelHasSigned) {
    const Authority authority;
    Plan plan(1);
    plan.authorities = {{authority.certificate}};
    plan.rules.authorities = 0;
    for (const bool forged : {false, true}) {
        Tenant tenant;
        tenant.revocation_lists = {{authority.revocation_list}};
        tenant.revocation_lists[0][0].back() ^= forged ? 1 : 0;
        host::IkeEnclave ike(options());
        EXPECT_EQ(status_of([&] { tenant.provision(ike, plan.policy()); }),
                  forged ? Status::bad_revocation_list : Status::ok);
    }
}

}  // namespace
}  // namespace egw::test
