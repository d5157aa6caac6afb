// Trust rules 10 and 11: policy versions, updates, sealed state and evidence.
#include "network.hh"

namespace egw::test {
namespace {

std::set<uint32_t> spis_in(host::EspEnclave& esp) {
    std::set<uint32_t> spis;
    for (const SaReport& sa : esp.report()) spis.insert(sa.child);
    return spis;
}

EvidenceClaims statement_of(host::IkeEnclave& ike) {
    return Reader(Bytes(ike.provision(encode(MessageType::attest, Digest{}))).from(1)).get<EvidenceClaims>();
}

TEST(HostilePolicy, VersionsOnlyRiseAndNameOnePolicyEach) {
    Tenant tenant;
    host::IkeEnclave ike(options());
    const ike::TunnelSection rules = Plan(1).policy();
    tenant.provision(ike, rules);
    EXPECT_EQ(status_of([&] { tenant.provision(ike, rules); }), Status::ok);
    EXPECT_EQ(status_of([&] { tenant.provision(ike, Plan(2).policy()); }), Status::same_serial);
    tenant.shared_key += "!";
    EXPECT_EQ(status_of([&] { tenant.provision(ike, rules); }), Status::same_serial);
    --tenant.manifest.serial;
    EXPECT_EQ(status_of([&] { tenant.provision(ike, rules); }), Status::old_policy);
    EXPECT_EQ(statement_of(ike).serial, 5U);
}

TEST(HostilePolicy, AnExchangeCannotBeReplayedOrHeldBackForLater) {
    Tenant tenant;
    host::IkeEnclave ike(options());
    const ike::TunnelSection rules = Plan(1).policy();
    const Buffer hello = tenant.hello(rules);
    const Buffer proof = tenant.proof(ike.provision(hello));
    const Buffer record = tenant.record(rules, ike.provision(proof));
    ike.provision(record);
    host::IkeEnclave fresh(options());
    for (host::IkeEnclave* enclave : {&ike, &fresh}) {
        EXPECT_EQ(status_of([&] { enclave->provision(record); }), Status::bad_record);
        EXPECT_EQ(status_of([&] { enclave->provision(proof); }), Status::stale_proof);
        enclave->provision(hello);
        EXPECT_EQ(status_of([&] { enclave->provision(proof); }), Status::stale_proof);
    }
    EXPECT_EQ(statement_of(fresh).serial, 0U);

    const Buffer held_back = tenant.record(rules, ike.provision(tenant.proof(ike.provision(tenant.hello(rules)))));
    ++tenant.manifest.serial;
    tenant.provision(ike, rules);
    EXPECT_EQ(status_of([&] { ike.provision(held_back); }), Status::bad_record);
}

TEST(HostilePolicy, ADryRunIsRefusedAsTheRecordWouldBeAndChangesNothing) {
    Network network;
    network.connect();
    Tenant& tenant = network.one.tenant;
    host::IkeEnclave& ike = *network.one.ike;
    const auto record_for = [&](const ike::TunnelSection& rules) {
        ++tenant.manifest.serial;
        return tenant.record(rules, ike.provision(tenant.proof(ike.provision(tenant.hello(rules)))));
    };
    const auto dry_run = [&](Bytes record) { return ike.provision(join(encode(MessageType::dry_run), record)); };
    ike::TunnelSection rules = Plan(1).subnets("10.1.0.0/16", "10.7.0.0/16").policy();
    const Buffer good = record_for(rules);
    EXPECT_TRUE(dry_run(good).empty());  // since the tenant has not allowed sealing
    rules.tunnels[0].local.clear();
    const Buffer bad = record_for(rules);
    EXPECT_EQ(status_of([&] { dry_run(bad); }), Status::bad_policy);
    EXPECT_EQ(status_of([&] { dry_run(good); }), Status::bad_record);
    network.rekey(network.one, false);
    network.run_for(10s);
    EXPECT_TRUE(network.settled());
    EXPECT_EQ(statement_of(ike).serial, 5U);

    tenant.seal = true;
    const Buffer sealed = record_for(Plan(1).policy());
    const Buffer state = dry_run(sealed);
    ike.provision(sealed);
    EXPECT_EQ(status_of([&] { dry_run(sealed); }), Status::bad_record);
    host::IkeEnclave fresh(options());
    fresh.provision(join(encode(MessageType::restore, state), sealed));
    EXPECT_EQ(statement_of(fresh).serial, tenant.manifest.serial);
}

TEST(HostilePolicy, AFormatThatNoReleaseWroteIsRefused) {
    for (const uint16_t format : {first_policy_format - 1, policy_format + 1}) {
        host::IkeEnclave ike(options());
        Tenant tenant;
        tenant.manifest.format = format;
        EXPECT_EQ(status_of([&] { tenant.provision(ike, Plan(1).policy()); }), Status::bad_version);
    }
}

TEST(HostilePolicy, AnUpdateThatDisallowsNothingEndsNothing) {
    Network network(Plan(1).protect(Action::forward));
    network.connect();
    const std::set<uint32_t> before = spis_in(*network.one.esp);
    Plan& plan = network.one.plan;
    plan.ike("aes128gcm16-prfsha256-x25519, aes256gcm16-prfsha256-x25519").esp("aes256gcm16-aes128gcm16-noesn");
    plan.protect(Action::forward, 3).rules.peer = {};
    network.update(network.one);
    network.run_for(10s);
    EXPECT_EQ(spis_in(*network.one.esp), before);
    EXPECT_TRUE(network.reaches("vm1") && network.reaches("vm2"));

    ike::TunnelSection bad = plan.policy();
    bad.tunnels[0].local.clear();
    ++network.one.tenant.manifest.serial;
    EXPECT_EQ(status_of([&] { network.one.tenant.provision(*network.one.ike, bad); }), Status::bad_policy);
    network.rekey(network.one, false);
    network.deliver_all();
    EXPECT_TRUE(network.one.event_log().child_rekeys == 1 && network.reaches("vm1"));
}

TEST(HostilePolicy, AnUpdateEndsTheChildSasThatItDisallowsAndTheyAreMadeAnew) {
    const std::function<void(Plan&)> changes[] = {
        [](Plan& it) { it.subnets("10.1.0.0/24", "10.2.0.0/16"); },
        [](Plan& it) { it.esp("aes128gcm16-noesn"); },
        [](Plan& it) { it.rules.byte_limit = 1 << 30; },
        [](Plan& it) { it.protect(Action::relay); },
        [](Plan& it) { it.protect(Action::forward, 1); },  // the other has the key
    };
    for (const auto& change : changes) {
        Network network(Plan(1).protect(Action::forward), Plan(2).esp("aes256gcm16-aes128gcm16-noesn"));
        network.connect();
        const uint32_t child = network.one.children().at(0).spi;
        change(network.one.plan);
        network.update(network.one);
        EXPECT_FALSE(spis_in(*network.one.esp).contains(child));
        network.run_for(2s);
        EXPECT_TRUE(network.reaches("vm1")) << network.one.log;
        EXPECT_FALSE(spis_in(*network.one.vms["vm1"].esp).contains(child));
        EXPECT_EQ(network.one.event_log().connections, 1U);  // under the same IKE SA
        EXPECT_EQ(network.to_vm("vm2") == Verdict::ok, network.one.plan.paths.endpoints.size() == 2);
    }
}

TEST(HostilePolicy, AWiderSubnetIsAskedForOnceAndCarriedIfThePeerAgrees) {
    for (const std::string peers : {"10.2.0.0/16", "10.2.0.0/24"}) {
        Network network(Plan(1).subnets("10.1.0.0/16", "10.2.0.0/24"),
                        Plan(2).subnets(peers.c_str(), "10.1.0.0/16"));
        network.connect();
        network.one.plan.subnets("10.1.0.0/16", "10.2.0.0/16");
        network.update(network.one);
        network.run_for(1min);
        EXPECT_EQ(network.send(network.one, nullptr, "10.2.5.5") == Verdict::ok, peers == "10.2.0.0/16");
        EXPECT_TRUE(network.carries() && network.one.children().size() == 2);
    }
}

TEST(HostilePolicy, AnUpdateEndsTheIkeSasThatItDisallowsAndThePeerIsTold) {
    const std::function<void(End&)> changes[] = {
        [](End& it) { it.tenant.shared_key += "!"; },
        [](End& it) { it.plan.rules.remote_id.data.push_back('x'); },
        [](End& it) { it.plan.rules.name = it.plan.settings.name = "renamed"; },
        [](End& it) { it.plan.ike("aes128gcm16-prfsha256-x25519"); },
    };
    for (const auto& change : changes) {
        Network network(Plan(1).start(agent::Start::respond), Plan(2).start(agent::Start::always));
        network.connect();
        change(network.one);
        network.update(network.one);
        network.deliver_all();
        EXPECT_TRUE(network.one.esp->report().empty() && network.two.esp->report().empty()) << network.one.log;
    }
}

TEST(HostilePolicy, AHostThatIgnoresAnUpdateGetsNoNewSaAndLosesTheOld) {
    Network network;
    network.connect();
    End& end = network.one;
    end.tenant.shared_key += "!";
    ++end.tenant.manifest.serial;
    end.tenant.provision(*end.ike, end.plan.policy());
    EXPECT_TRUE(network.carries());  // so far it has only withheld the news

    network.rekey(end, false);
    network.rekey(network.two, false);
    network.run_for(1min);
    EXPECT_EQ(end.event_log().child_rekeys + network.two.event_log().child_rekeys, 0U);
    EXPECT_TRUE(network.two.esp->report().empty());
}

TEST(HostilePolicy, AnEndpointKeepsItsSasThroughAnUpdateOnlyIfItsGatewayHasShownIt) {
    for (const Action action : {Action::forward, Action::relay}) {
        Network network(Plan(1).protect(action));
        network.connect();
        End& end = network.one;
        Gateway& vm = *end.vms["vm1"].esp;
        const std::set<uint32_t> before = spis_in(vm);
        end.plan.ike("aes256gcm16-aes128gcm16-prfsha256-x25519");
        network.update(end);
        end.tenant.certify(vm, "vm1");
        EXPECT_EQ(spis_in(vm), before);

        ++end.tenant.manifest.serial;  // the host gave this one to another EnclaveIKE, and keeps the first going
        end.tenant.certify(vm, "vm1");
        EXPECT_TRUE(spis_in(vm).empty());
        network.rekey(end, false);
        network.run_for(5s);
        EXPECT_TRUE(spis_in(vm).empty() && network.reaches("vm2"));
    }
}

TEST(HostilePolicy, AnotherTagWithdrawsAnEndpointsCertificateAndItsKeys) {
    for (const Action action : {Action::forward, Action::relay}) {
        Network network(Plan(1).protect(action));
        network.connect();
        End& end = network.one;
        end.plan.paths.endpoints[0].tag = "/another";
        network.update(end);
        network.run_for(5s);
        EXPECT_TRUE(network.to_vm("vm1") != Verdict::ok && network.from_vm("vm1") != Verdict::ok);
        EXPECT_TRUE(network.reaches("vm2"));
        end.tenant.certify(*end.vms["vm1"].esp, "vm1/another");
        network.run_for(5s);
        EXPECT_TRUE(network.reaches("vm1")) << end.log;
    }
}

TEST(HostilePolicy, EnclaveEspTakesNothingUnderANewPolicyUntilItHasDroppedWhatThatDisallows) {
    Network network(Plan(1).protect(Action::relay));
    network.connect();
    End& end = network.one;
    const auto new_hop = [&] {
        return end.ike
            ->endpoint({ike::EndpointIntent::new_hop,
                        "vm1",
                        text_bytes(end.plan.rules.name),
                        host::parse_address("10.1.0.1"),
                        1500,
                        {}})
            .delivery;
    };
    end.tenant.paths = end.plan.protect(Action::relay, 1).paths;
    ++end.tenant.manifest.serial;
    end.tenant.provision(*end.ike, end.plan.policy());
    EXPECT_EQ(status_of([&] { end.esp->process_channel_message(new_hop()); }), Status::bad_record);

    const ike::Pairing pairing = end.ike->pair(end.esp->process_channel_message(end.ike->hello()));
    end.esp->process_channel_message(pairing.proof);
    const Buffer delivery = new_hop();
    EXPECT_EQ(status_of([&] { end.esp->process_channel_message(delivery); }), Status::bad_record);
    end.esp->process_channel_message(pairing.keep_list);
    end.esp->process_channel_message(delivery);
    EXPECT_EQ(network.to_vm("vm2"), Verdict::refused);
}

TEST(HostilePolicy, SasFromBeforeARestartOutliveItOnlyUnderTheSamePolicy) {
    Network network;
    network.connect();
    ++network.one.tenant.manifest.serial;
    network.one.lose_agent();
    EXPECT_EQ(network.one.esp->report().size(), 2U);
    network.one.tenant.shared_key += "!";
    network.one.lose_agent();
    EXPECT_TRUE(network.one.esp->report().empty());
}

TEST(HostilePolicy, NothingIsSealedUnaskedAndSealedStateOpensOnlyWholeInAFreshEnclaveOfItsKind) {
    Tenant tenant;
    const ike::TunnelSection rules = Plan(1).policy();
    host::IkeEnclave first(options());
    EXPECT_TRUE(tenant.provision(first, rules).empty());
    tenant.seal = true;
    const Buffer sealed = tenant.provision(first, rules);
    EXPECT_EQ(std::string(sealed.begin(), sealed.end()).find(tenant.shared_key), std::string::npos);
    EXPECT_EQ(status_of([&] { first.provision(sealed); }), Status::has_policy);
    EXPECT_EQ(status_of([&] { Gateway().provision(sealed); }), Status::sealed_elsewhere);

    host::IkeEnclave second(options());
    for (size_t at = 1; at < sealed.size(); at += 7) {
        Buffer damaged = sealed;
        damaged[at] ^= 0x10;
        EXPECT_NE(status_of([&] { second.provision(damaged); }), Status::ok) << at;
    }
    second.provision(sealed);
    EXPECT_EQ(statement_of(second).tenant, tenant.claimed_key);
    EXPECT_EQ(status_of([&] { Tenant().provision(second, rules); }), Status::wrong_tenant);

    // A rollback is what the tenant was warned of, but an EnclaveESP that has seen the newer policy refuses it.
    Gateway esp;
    ++tenant.manifest.serial;
    tenant.provision(first, rules);
    pair(first, esp);
    EXPECT_EQ(status_of([&] { pair(second, esp); }), Status::old_policy);
}

TEST(HostilePolicy, EvidenceSaysWhatTheEnclaveIsAndPassesForNothingElse) {
    host::IkeEnclave ike(options());
    const auto nonce = decode<Digest>(crypto::random(32));
    const Buffer evidence = ike.provision(encode(MessageType::attest, nonce));
    const EvidenceClaims statement = Reader(Bytes(evidence).from(1)).get<EvidenceClaims>();
    EXPECT_EQ(statement.protection == Protection::hardware, options().backend == host::Backend::sgx);
    EXPECT_TRUE(same(report_in(evidence).data().first(33),
                     encode(crypto::sha256(encode(nonce, statement)), MessageType::evidence)));
    EXPECT_EQ(answer_in(ike.provision(Tenant().hello(Plan(1).policy()))).protection, statement.protection);

    // The host chooses the addressee, and so can have a report made for EnclaveESP. It is no proof there.
    Tenant tenant;
    tenant.provision(ike, Plan(1).policy());
    Gateway esp;
    const Report target = report_in(esp.process_channel_message(ike.hello()));
    const Report report =
        report_in(ike.provision(encode(MessageType::with_target, target, MessageType::attest, nonce)));
    EXPECT_EQ(status_of([&] { esp.process_channel_message(encode(MessageType::proof, encode(report))); }),
              Status::bad_report);
}

}  // namespace
}  // namespace egw::test
