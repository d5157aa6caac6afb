// Trust rule 3, a measurement names code and not an owner; and rules 2 and 7 for the attested channel.
#include "network.hh"
#include "wire/ike/limits.hh"

namespace egw::test {
namespace {

const ike::TunnelSection& rules() {
    static const ike::TunnelSection made = Plan(1).policy();
    return made;
}

struct Provisioned : host::IkeEnclave {
    explicit Provisioned(Tenant& tenant) : IkeEnclave(options()) { tenant.provision(*this, rules()); }
};

Status pairing(host::IkeEnclave& ike, host::EspEnclave& esp) {
    return status_of([&] { pair(ike, esp); });
}

TEST(HostileChannel, TheHostCannotPairItsOwnEnclaveIkeWithTheTenantsEnclaveEsp) {
    Network network;
    Tenant host;
    Provisioned own(host);
    EXPECT_EQ(pairing(own, *network.one.esp), Status::wrong_tenant);

    // Nor by passing on the tenant's hello, which anyone may copy, and proving it with its own enclave.
    const Buffer answer = network.one.esp->process_channel_message(network.one.ike->hello());
    own.hello();
    EXPECT_EQ(status_of([&] { own.pair(answer); }), Status::bad_report);
    Gateway spare;
    const Buffer own_proof = own.pair(spare.process_channel_message(own.hello())).proof;
    EXPECT_EQ(status_of([&] { network.one.esp->process_channel_message(own_proof); }), Status::bad_report);

    network.connect();  // none of which has disturbed the channel that was there
    EXPECT_TRUE(network.settled());
}

TEST(HostileChannel, TheTenantsEnclaveIkeDoesNotPairWithTheHostsEnclaveEsp) {
    Tenant tenant;
    Tenant host;
    Provisioned theirs(tenant);
    Provisioned own(host);
    Gateway esp;
    ASSERT_EQ(pairing(own, esp), Status::ok);
    EXPECT_EQ(pairing(theirs, esp), Status::wrong_tenant);
    theirs.hello();
    EXPECT_EQ(status_of([&] { theirs.pair(esp.process_channel_message(own.hello())); }), Status::bad_report);
    EXPECT_EQ(status_of([&] { theirs.call({}); }), Status::not_paired);
}

TEST(HostileChannel, AKeyShareOfTheHostsInEitherMessageSpoilsThePairing) {
    Tenant tenant;
    Provisioned ike(tenant);
    Gateway esp;
    const Buffer share = crypto::make_key_exchange(channel::key_exchange_method)->initiate();

    auto hello = decode<Hello>(Bytes(ike.hello()).from(1));
    hello.claims.share = share;
    EXPECT_EQ(status_of([&] { ike.pair(esp.process_channel_message(encode(MessageType::hello, hello))); }),
              Status::bad_report);

    const Buffer sent = ike.hello();
    const Buffer message = esp.process_channel_message(sent);
    HelloResponse answer = answer_in(message);
    Report report = report_in(message);
    answer.claims.share = present(crypto::make_key_exchange(channel::key_exchange_method)->respond(share)).value;
    EXPECT_EQ(status_of([&] { ike.pair(encode(MessageType::answer, answer, report)); }), Status::bad_report);

    // And so it does if the host mends the report's data to match.
    MutableBytes(report.bytes).set(320, crypto::sha256(join(sent, encode(answer))));
    EXPECT_EQ(status_of([&] { ike.pair(encode(MessageType::answer, answer, report)); }), Status::bad_report);
}

TEST(HostileChannel, NobodyButTheTenantCanGiveAnEnclaveTheTenantsKey) {
    Tenant tenant;
    Tenant host;
    host::IkeEnclave ike(options());
    host.claimed_key = tenant.claimed_key;
    EXPECT_EQ(status_of([&] { host.provision(ike, rules()); }), Status::bad_signature);

    host::IkeEnclave first(options());
    const Buffer hello = tenant.hello(rules());
    const Buffer proof = tenant.proof(first.provision(hello));
    ike.provision(hello);
    EXPECT_EQ(status_of([&] { ike.provision(proof); }), Status::stale_proof);
    EXPECT_EQ(status_of([&] { ike.provision(tenant.record(rules())); }), Status::bad_record);
    EXPECT_EQ(status_of([&] { ike.hello(); }), Status::no_policy);
}

TEST(HostileChannel, AnEnclaveKeepsItsTenant) {
    Tenant tenant;
    Tenant host;
    host::IkeEnclave ike(options());
    ike.provision(tenant.proof(ike.provision(tenant.hello(rules()))));
    EXPECT_EQ(status_of([&] { host.provision(ike, rules()); }), Status::wrong_tenant);
    EXPECT_EQ(status_of([&] { ike.provision(tenant.record(Plan(2).policy())); }), Status::bad_signature);
    tenant.provision(ike, rules());
    EXPECT_EQ(status_of([&] { host.provision(ike, rules()); }), Status::wrong_tenant);
}

TEST(HostileChannel, BothEndsCheckGatewayMeasurementAndSerial) {
    Tenant tenant;
    const Manifest usual = tenant.manifest;
    Provisioned first(tenant);
    Gateway esp;
    ASSERT_EQ(pairing(first, esp), Status::ok);
    const auto with = [&](auto change) {
        tenant.manifest = usual;
        change(tenant.manifest);
        return status_of([&] {
            Provisioned ike(tenant);
            pair(ike, esp);
        });
    };
    EXPECT_EQ(with([](Manifest& it) { it.gateway = "another"; }), Status::wrong_gateway);
    EXPECT_EQ(with([](Manifest& it) { it.serial -= 1; }), Status::old_policy);
    EXPECT_EQ(with([](Manifest& it) { it.esp_measurements[0][0] ^= 1; }), Status::wrong_measurement);
    EXPECT_EQ(with([](Manifest& it) { it.ike_measurements[0][0] ^= 1; }), Status::wrong_measurement);
    EXPECT_EQ(with([](Manifest& it) { it.format = policy_format + 1; }), Status::bad_version);
    EXPECT_EQ(with([](Manifest& it) { it.serial += 1; }), Status::ok);
}

TEST(HostileChannel, NoEndCanPlayAnothersRole) {
    Tenant tenant;
    Provisioned ike(tenant);
    host::IkeEnclave fresh(options());
    Gateway esp;
    EXPECT_EQ(status_of([&] { fresh.provision(ike.hello()); }), Status::wrong_role);
    const auto local = [&] {
        auto hello = decode<Hello>(Bytes(tenant.hello(rules())).from(1));
        hello.target.emplace();
        return encode(MessageType::hello, hello);
    };
    EXPECT_EQ(status_of([&] { esp.process_channel_message(local()); }), Status::wrong_role);
    tenant.role = Role::ike;
    EXPECT_EQ(status_of([&] { esp.process_channel_message(tenant.proof(esp.process_channel_message(local()))); }),
              Status::bad_message);

    // An EnclaveESP's genuine report, made for another EnclaveESP, is no proof that it is an EnclaveIKE.
    Gateway other;
    auto hello = decode<Hello>(Bytes(ike.hello()).from(1));
    hello.target = report_in(esp.process_channel_message(encode(MessageType::hello, hello)));
    esp.process_channel_message(encode(MessageType::hello, hello));
    const Report report = report_in(other.process_channel_message(encode(MessageType::hello, hello)));
    EXPECT_EQ(status_of([&] { esp.process_channel_message(encode(MessageType::proof, encode(report))); }),
              Status::bad_report);
}

TEST(HostileChannel, ManualKeysAndATenantExcludeEachOtherForLife) {
    Tenant tenant;
    Provisioned ike(tenant);
    Gateway paired;
    ASSERT_EQ(pairing(ike, paired), Status::ok);
    EXPECT_EQ(paired.add(sending(0x1001, 1)), Status::has_tenant);

    Gateway manual;
    const Buffer proof = ike.pair(manual.process_channel_message(ike.hello())).proof;
    ASSERT_EQ(manual.add(sending(0x1001, 1)), Status::ok);
    manual.remove(sending(0x1001, 1));
    EXPECT_EQ(status_of([&] { manual.process_channel_message(proof); }), Status::has_manual_keys);
    EXPECT_EQ(pairing(ike, manual), Status::has_manual_keys);
}

TEST(HostileChannel, APolicyThatCouldNotBeRunSafelyIsRefused) {
    const auto with = [](auto change) {
        ike::TunnelSection changed = rules();
        change(changed);
        host::IkeEnclave ike(options());
        return status_of([&] { Tenant().provision(ike, changed); });
    };
    using ike::TunnelSection;
    EXPECT_EQ(with([](TunnelSection& it) { it.tunnels[0].remote_id = it.tunnels[0].local_id; }),
              Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) { it.proposals[0] = proposals("aes128-prfsha256-x25519"); }),
              Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) { it.proposals[0] = proposals("null-sha256-prfsha256-x25519"); }),
              Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) {
                  it.proposals[0][0].push_back({ike::TransformType::group, 2, 0});
              }),
              Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) { it.proposals[1] = proposals("null-sha512-noesn"); }),
              Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) { it.tunnels[0].credential = 1; }), Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) { it.tunnels[0].authorities = 0; }), Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) { it.tunnels[0].local.clear(); }), Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& it) { it.tunnels[0].esp = 2; }), Status::bad_policy);
    EXPECT_EQ(with([](TunnelSection& /*it*/) {}), Status::ok);
}

TEST(HostileChannel, BadPointersAndSizesAreRefused) {
    const Located located("ike");
    const host::Enclave& enclave = *located.enclave;
    const auto provision = enclave.find<decltype(ike_provision)>("ike_provision");
    Buffer message = Tenant().hello(rules());
    Buffer reply(limits::call_size);
    Protection protection{};
    EXPECT_EQ(enclave.call(provision, message.data(), message.size(), reply.data()), Status::wrong_state);
    EXPECT_EQ(enclave.call(enclave.find<decltype(ike_start)>("ike_start"), nullptr), Status::bad_argument);
    ASSERT_EQ(enclave.call(enclave.find<decltype(ike_start)>("ike_start"), &protection), Status::ok);
    EXPECT_EQ(enclave.call(enclave.find<decltype(ike_start)>("ike_start"), &protection), Status::wrong_state);

    for (void* bad : located.bad_pointers()) {
        EXPECT_EQ(enclave.call(provision, bad, message.size(), reply.data()), Status::bad_argument);
        EXPECT_EQ(enclave.call(provision, message.data(), message.size(), bad), Status::bad_argument);
    }
    EXPECT_EQ(enclave.call(provision, message.data(), limits::provisions_size + 1, reply.data()),
              Status::bad_argument);
    for (size_t size = 0; size < message.size(); ++size)
        EXPECT_EQ(enclave.call(provision, message.data(), size, reply.data()), Status::bad_message) << size;
    EXPECT_EQ(enclave.call(provision, message.data(), message.size(), reply.data()), Status::ok);
}

}  // namespace
}  // namespace egw::test
