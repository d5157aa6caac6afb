// Trust rules 3, 4, 5 and 8, against a host that has the gateway, the endpoints' hosts and the links between.
#include "network.hh"
#include "wire/ip.hh"

namespace egw::test {
namespace {

using ike::EndpointIntent;

class HostilePath : public testing::TestWithParam<Action> {
protected:
    HostilePath() : network(Plan(1).protect(GetParam())) { network.connect(); }

    ike::EndpointReply link(EndpointIntent intent, const std::string& endpoint, Bytes data = {}) {
        return network.one.ike->endpoint({intent, endpoint, data, host::parse_address("10.1.0.1"), 1500, {}});
    }

    // The host offers the gateway this enclave as that endpoint.
    Status offer(host::EspEnclave& enclave, const std::string& endpoint) {
        return status_of([&] {
            const Buffer answer = enclave.process_channel_message(link(EndpointIntent::connect, endpoint).message);
            enclave.process_channel_message(link(EndpointIntent::receive, endpoint, answer).message);
        });
    }

    Gateway& vm(const std::string& name) { return *network.one.vms.at(name).esp; }
    uint32_t hop_of(const std::string& name) {
        return network.one.agent->endpoints().links().at(name).hops().at("tunnel").spi;
    }

    Network network;
};

INSTANTIATE_TEST_SUITE_P(Protected, HostilePath, testing::Values(Action::forward, Action::relay));

Packet changed(Packet packet, uint8_t ttl, bool dont_fragment, uint8_t traffic_class = 0) {
    IpHeader header;
    EXPECT_TRUE(parse_ip_packet(packet, header));
    header.hop_limit = ttl;
    write_ip_header(packet, header, 1, header.total_size, traffic_class, dont_fragment);
    return packet;
}

TEST_P(HostilePath, Rule3OnlyAnEnclaveThatTheTenantCertifiedForThePlaceBecomesAnEndpoint) {
    Gateway fresh;
    EXPECT_EQ(offer(fresh, "vm1"), Status::no_policy);
    Gateway hosts_own;
    Tenant host;
    host.certify(hosts_own, "vm1");
    EXPECT_EQ(offer(hosts_own, "vm1"), Status::wrong_tenant);
    EXPECT_EQ(offer(vm("vm2"), "vm1"), Status::bad_certificate);
    EXPECT_EQ(offer(vm("vm1"), "vm3"), Status::no_such_endpoint);

    Tenant& tenant = network.one.tenant;
    tenant.manifest.gateway = "another";
    Gateway elsewhere;
    tenant.certify(elsewhere, "vm1");
    EXPECT_EQ(offer(elsewhere, "vm1"), Status::wrong_gateway);
    EXPECT_EQ(status_of([&] { host.certify(vm("vm1"), "vm1"); }), Status::wrong_tenant);
    EXPECT_EQ(vm("vm1").add(sending(0x1001, 1)), Status::has_tenant);
    EXPECT_EQ(status_of([&] { pair(*network.one.ike, vm("vm1")); }), Status::bad_message);
    EXPECT_EQ(status_of([&] { tenant.certify(*network.one.esp, "vm1"); }), Status::wrong_role);
    EXPECT_TRUE(network.reaches("vm1"));  // none of which has disturbed the link
}

TEST_P(HostilePath, Rule3ACertificateIsOfNoUseWithoutItsKey) {
    const Buffer hello = link(EndpointIntent::connect, "vm1").message;
    const Buffer genuine = vm("vm1").process_channel_message(hello);
    HelloResponse answer = answer_in(genuine);
    auto certificate_proof = decode<CertificateProof>(Bytes(genuine).from(1 + encode(answer).size()));
    answer.claims.share.back() ^= 1;
    const auto answer_with = [&] {
        return status_of(
            [&] { link(EndpointIntent::receive, "vm1", encode(MessageType::answer, answer, certificate_proof)); });
    };
    EXPECT_EQ(answer_with(), Status::stale_proof);

    const auto own_key = crypto::random<SecretBytes>(32);
    auto certificate = decode<EnclaveCertificate>(certificate_proof.certificate.content);
    certificate.key = crypto::ed25519_public_key(own_key);
    certificate_proof.certificate.content = encode(certificate);
    const Digest transcript = crypto::sha256(join(hello, encode(answer)));
    certificate_proof.signature = crypto::sign_ed25519(
        own_key, join(text_bytes(certificate_proof_label), encode(transcript, MessageType::answer)));
    EXPECT_EQ(answer_with(), Status::bad_certificate);

    // Nor does an endpoint take its own evidence, reflected, for the gateway's.
    const Bytes reflected = Bytes(genuine).from(1 + encode(answer).size());
    EXPECT_EQ(status_of([&] { vm("vm1").process_channel_message(encode(MessageType::proof, reflected)); }),
              Status::stale_proof);
}

TEST_P(HostilePath, Rule4NothingFeedsAProtectedSaTheHostsPlaintext) {
    Gateway& esp = *network.one.esp;
    EXPECT_EQ(esp.encapsulate(datagram("10.1.0.11", "10.2.0.9")).verdict, Verdict::refused);
    EXPECT_EQ(esp.encapsulate(datagram("10.2.0.9", "10.1.0.11")).verdict, Verdict::refused);
    EXPECT_EQ(esp.add(receiving(0x1001, 1)), Status::has_tenant);
    for (const SaReport& sa : esp.report()) EXPECT_NE(sa.parameters.action, Action::terminate);
}

TEST_P(HostilePath, Rule4TheAgentsSettingsDoNotChooseTheAction) {
    Plan lying = network.one.plan;
    lying.settings.action = Action::terminate;
    lying.settings.endpoints.clear();
    network.take(network.one, network.one.agent->configure(network.now(), lying.tenant_settings()));
    network.rekey(network.one, false);
    network.run_for(10s);
    const Result result = network.pass(network.two, datagram("10.2.0.9", "10.1.0.11"));
    EXPECT_EQ(result.verdict, Verdict::refused);
    EXPECT_FALSE(shows_plaintext(result.packet));
}

TEST_P(HostilePath, AMoveForgetsThePathMtuOnlyIfTheAddressIsNew) {
    Gateway& esp = *network.one.esp;
    const auto lowered = [&] {
        return std::ranges::count_if(esp.report(), [](const SaReport& sa) { return sa.path_mtu == 1300; });
    };
    for (const SaReport& sa : esp.report()) esp.set_path_mtu(sa.parameters.id(), 1300);
    const auto before = lowered();
    ASSERT_EQ(esp.control_sa({hop_of("vm1"), SaCommandType::move, 4500, host::parse_address("10.1.0.11")}),
              Status::ok);
    EXPECT_EQ(lowered(), before);
    ASSERT_EQ(esp.control_sa({hop_of("vm1"), SaCommandType::move, 4500, host::parse_address("10.1.0.99")}),
              Status::ok);
    EXPECT_EQ(lowered(), before - 1);
}

TEST_P(HostilePath, Rule4AMissingHopDropsAndAMovedOneIsStillItsEndpointsAlone) {
    Gateway& esp = *network.one.esp;
    ASSERT_EQ(esp.control_sa({hop_of("vm1"), SaCommandType::move, 4500, host::parse_address("10.1.0.12")}),
              Status::ok);
    const Packet moved = network.pass(network.two, datagram("10.2.0.9", "10.1.0.11")).packet;
    EXPECT_NE(vm("vm2").decapsulate(moved).verdict, Verdict::ok);

    ASSERT_EQ(esp.control_sa({hop_of("vm1"), SaCommandType::remove, 0, {}}), Status::ok);
    EXPECT_EQ(network.to_vm("vm1"), Verdict::refused);
    EXPECT_EQ(network.pass(network.two, datagram("10.2.0.9", "10.1.0.99")).verdict, Verdict::refused);
    EXPECT_TRUE(network.reaches("vm2"));
}

TEST(HostilePaths, Rule4AMissingHopNeverFallsThroughToABroaderTunnel) {
    Plan cloud = Plan(1).protect(Action::relay);
    Network network(cloud);
    network.connect();

    // A second tunnel, in the clear, whose SA covers everything.
    End broad(Plan(2).subnets("0.0.0.0/0", "0.0.0.0/0"));
    broad.plan.rules.local_id.data.push_back('2');
    broad.lose_agent();
    ike::TunnelSection rules = cloud.policy();
    rules.tunnels.push_back(Plan(1).subnets("0.0.0.0/0", "0.0.0.0/0").rules);
    rules.tunnels[1].name = "broad";
    rules.tunnels[1].remote_id = broad.plan.rules.local_id;
    ++network.one.tenant.manifest.serial;
    network.one.tenant.provision(*network.one.ike, rules);
    pair(*network.one.ike, *network.one.esp);

    ike::Call call;
    call.intent = ike::Intent::start;
    call.data = text_bytes(rules.tunnels[1].name);
    call.path = {cloud.address, broad.plan.address, ike::port, ike::port};
    call.mtu = 1500;
    ike::Reply reply = network.one.ike->call(call);
    broad.perform(broad.agent->attach(network.now(), {}));
    while (!reply.new_child) {
        const agent::Datagram request{{call.path.remote, call.path.local, ike::port, ike::port},
                                      reply.messages.at(0)};
        const Buffer response = broad.perform(broad.agent->receive(network.now(), request)).at(0).message;
        call.intent = ike::Intent::receive;
        call.sa = reply.sa;
        call.data = response;
        reply = network.one.ike->call(call);
    }
    Gateway& esp = *network.one.esp;
    esp.process_channel_message(reply.new_child->delivery);
    ASSERT_EQ(esp.control_sa({reply.new_child->child, SaCommandType::send, 0, {}}), Status::ok);
    ASSERT_EQ(esp.encapsulate(datagram("172.16.0.1", "172.16.0.2")).verdict, Verdict::ok);
    ASSERT_TRUE(network.reaches("vm1"));

    esp.control_sa({network.one.agent->endpoints().links().at("vm1").hops().at("tunnel").spi,
                    SaCommandType::stop_sending,
                    0,
                    {}});
    EXPECT_EQ(network.to_vm("vm1"), Verdict::refused);
    esp.control_sa({network.one.children().at(0).spi, SaCommandType::stop_sending, 0, {}});
    EXPECT_EQ(network.from_vm("vm2"), Verdict::refused);
}

TEST_P(HostilePath, Rule5AnEndpointSendsOnlyUnderItsOwnHop) {
    std::set<uint32_t> senders;
    for (Gateway* enclave : {&vm("vm1"), &vm("vm2")}) {
        for (const SaReport& sa : enclave->report()) {
            enclave->control_sa({sa.child, SaCommandType::send, 0, {}});
            if (sa.parameters.direction == Direction::out) senders.insert(sa.parameters.spi);
        }
    }
    EXPECT_EQ(senders, (std::set{hop_of("vm1"), hop_of("vm2")}));
    const Packet reply = vm("vm1").encapsulate(datagram("10.1.0.11", "10.2.0.9")).packet;
    EXPECT_EQ(network.arrive(network.two, reply), Verdict::unknown_spi);
    EXPECT_EQ(vm("vm1").decapsulate(reply).verdict, Verdict::authentication);  // the other way has another key
    EXPECT_EQ(vm("vm1").encapsulate(datagram("10.1.0.12", "10.2.0.9")).verdict, Verdict::no_sa);
}

TEST_P(HostilePath, Rule5ACloneOfAnEndpointGetsNoKeyThatAnotherHas) {
    Tenant& tenant = network.one.tenant;
    tenant.seal = true;
    const Buffer sealed = tenant.certify(vm("vm1"), "vm1");
    Gateway clone;
    clone.provision(sealed);

    const Buffer hello = link(EndpointIntent::connect, "vm1").message;
    const Buffer clones_answer = clone.process_channel_message(hello);
    const Buffer proof = link(EndpointIntent::receive, "vm1", vm("vm1").process_channel_message(hello)).message;
    vm("vm1").process_channel_message(proof);
    EXPECT_EQ(status_of([&] { link(EndpointIntent::receive, "vm1", clones_answer); }), Status::stale_proof);
    EXPECT_EQ(status_of([&] { clone.process_channel_message(proof); }), Status::stale_proof);

    const ike::EndpointReply hop = link(EndpointIntent::new_hop, "vm1", text_bytes(std::string("tunnel")));
    EXPECT_EQ(status_of([&] { clone.process_channel_message(hop.message); }), Status::bad_record);
    EXPECT_EQ(status_of([&] { vm("vm2").process_channel_message(hop.message); }), Status::bad_record);
    EXPECT_EQ(status_of([&] { network.one.esp->process_channel_message(hop.message); }), Status::bad_record);
    EXPECT_EQ(status_of([&] { vm("vm1").process_channel_message(hop.delivery); }), Status::bad_record);
    EXPECT_TRUE(clone.report().empty());

    // Nor does the same enclave start that key again from its first number.
    vm("vm1").process_channel_message(hop.message);
    ASSERT_EQ(vm("vm1").control_sa({hop.hop, SaCommandType::remove, 0, {}}), Status::ok);
    vm("vm1").process_channel_message(hop.message);
    for (const SaReport& sa : vm("vm1").report()) EXPECT_NE(sa.child, hop.hop);
}

TEST_P(HostilePath, Rule6AnEndpointOpensNoSiblingsPacket) {
    const Packet for_vm2 = network.pass(network.two, datagram("10.2.0.9", "10.1.0.12")).packet;
    const Result result = vm("vm1").decapsulate(for_vm2);
    EXPECT_EQ(result.verdict, GetParam() == Action::forward ? Verdict::selector : Verdict::unknown_spi);
    EXPECT_FALSE(shows_plaintext(result.packet));
}

// All that the host gets back for a packet, but for what changes with each.
auto hosts_view(const Result& left) {
    IpHeader header;
    EXPECT_TRUE(parse_ip_packet(left.packet, header));
    const uint32_t spi = Bytes(left.packet).u32(header.payload_offset + (header.protocol == protocol::udp ? 8 : 0));
    return std::tuple(left.verdict, left.packet.size(), header.total_size, header.destination, header.traffic_class,
                      header.dont_fragment, spi);
}

TEST_P(HostilePath, Rule8NoMtuOfTheHostsShowsATtlOrADfBit) {
    Gateway& esp = *network.one.esp;
    for (const uint32_t mtu : {1500, 600}) {
        for (const SaReport& sa : esp.report()) esp.set_path_mtu(sa.parameters.id(), mtu);
        std::set<decltype(hosts_view({}))> inward, outward;
        for (const uint8_t ttl : {1, 64}) {
            for (const bool dont_fragment : {false, true}) {
                const Packet request = changed(datagram("10.2.0.9", "10.1.0.11", 1000), ttl, dont_fragment);
                const Result in = network.pass(network.two, request);
                inward.insert(hosts_view(in));
                EXPECT_EQ(vm("vm1").decapsulate(in.packet).packet.size(), request.size());

                const Packet reply = changed(datagram("10.1.0.11", "10.2.0.9", 1000), ttl, dont_fragment);
                const Result out = esp.decapsulate(vm("vm1").encapsulate(reply).packet);
                outward.insert(hosts_view(out));
                EXPECT_EQ(network.two.esp->decapsulate(out.packet).packet,
                          changed(reply, std::max(ttl - 1, 1), dont_fragment));
            }
        }
        EXPECT_EQ(std::pair(inward.size(), outward.size()), std::pair(1UL, 1UL)) << mtu;
    }
}

TEST_P(HostilePath, Rule8APacketLeavesWithNoMoreOfItsLengthShownThanItCameWith) {
    Network other(Plan(1).protect(GetParam()).esp("aes256-sha256-noesn"), Plan(2).esp("aes256-sha256-noesn"));
    other.connect();
    std::map<size_t, size_t> leaves_with;
    for (size_t size = 100; size < 140; ++size) {
        const Packet plain = datagram("10.2.0.9", "10.1.0.11", size);
        const Packet sent = other.two.esp->encapsulate(plain).packet;
        const Packet left = other.one.esp->decapsulate(sent).packet;
        EXPECT_EQ(leaves_with.try_emplace(sent.size(), left.size()).first->second, left.size());
        EXPECT_EQ(other.one.vms["vm1"].esp->decapsulate(left).packet.size(), size);
    }
}

TEST_P(HostilePath, Rule8ThePeerGetsNoPacketThatTheMarkCeWouldTellApart) {
    for (const uint8_t ecn_field : {0, 1, 2, 3}) {
        const Packet sent =
            vm("vm1").encapsulate(changed(datagram("10.1.0.11", "10.2.0.9"), 64, false, 0xb8 | ecn_field)).packet;
        Packet onward = network.one.esp->decapsulate(sent).packet;
        EXPECT_EQ(network.two.esp->decapsulate(onward).packet.at(1), 0xb8);
    }
}

TEST_P(HostilePath, Rule8AnEndpointsMtuIsThePolicysAndNotTheHosts) {
    Plan narrow = Plan(1).protect(GetParam());
    narrow.inside_mtu = 576;
    Network other(narrow);
    other.connect();
    const auto expect_inner_mtu = [&](size_t inner_mtu) {
        const auto send = [&](size_t size, bool dont_fragment) {
            return other.one.vms["vm1"].esp->encapsulate(
                changed(datagram("10.1.0.11", "10.2.0.9", size), 64, dont_fragment));
        };
        EXPECT_EQ(hosts_view(send(inner_mtu, true)), hosts_view(send(inner_mtu, false)));
        EXPECT_EQ(send(inner_mtu + 1, true).verdict, Verdict::too_big);
    };
    expect_inner_mtu(1390);
    other.one.tenant.scope = CertificateScope();
    other.one.tenant.endpoint_mtu = 1260;
    other.update(other.one);
    other.run_for(5s);
    expect_inner_mtu(1198);
}

TEST_P(HostilePath, Rule8AReplyShowsNoInnerFieldAndEveryFailureLooksTheSame) {
    Packet sent = vm("vm1").encapsulate(changed(datagram("10.1.0.11", "10.2.0.9"), 9, true, 0xba)).packet;
    IpPacket view;
    IpHeader header;
    ASSERT_TRUE(parse_ip_packet(sent, header));
    EXPECT_EQ(std::tuple(header.traffic_class, header.dont_fragment), std::tuple(0, false));
    ASSERT_TRUE(parse_ip_packet(network.one.esp->decapsulate(sent).packet, header));
    EXPECT_EQ(std::tuple(header.traffic_class, header.dont_fragment, header.hop_limit, header.destination),
              std::tuple(0, false, default_hop_limit, network.two.plan.address));

    Packet congested = network.two.esp->encapsulate(datagram("10.2.0.9", "10.1.0.99")).packet;
    ASSERT_TRUE(view.read(congested));
    set_traffic_class(view, ecn::ce);
    for (const Packet& bad : {congested, network.two.esp->encapsulate(datagram("10.2.0.9", "10.1.0.99")).packet}) {
        const Result result = network.one.esp->decapsulate(bad);
        EXPECT_EQ(std::tuple(result.verdict, result.packet), std::tuple(Verdict::refused, bad));
    }
}

TEST_P(HostilePath, Rule8TheHostGetsNoChildSaForSelectorsOfItsOwn) {
    const auto asking = [](Plan plan, const char* local, const char* remote) {
        Network other(std::move(plan.subnets("10.1.0.0/24 10.1.1.0/24", "10.2.0.0/16")));
        other.connect();
        const agent::IkeSa& sa = *other.one.tunnel().sessions().front().active();
        ike::Call call{ike::Intent::create_child, sa.spi};
        call.wrapped_key = sa.wrapped_key;
        call.path = other.one.tunnel().sessions().front().path();
        call.mtu = 1500;
        call.local = host::parse_selectors(local);
        call.remote = host::parse_selectors(remote);
        return status_of([&] { other.one.ike->call(call); });
    };
    const Plan hidden = Plan(1).protect(GetParam());
    EXPECT_EQ(asking(hidden, "10.1.0.0/24", "10.2.0.0/16"), Status::ok);
    EXPECT_EQ(asking(hidden, "10.1.0.0/24", "10.2.0.9/32"), Status::bad_argument);
    EXPECT_EQ(asking(hidden, "10.1.0.11/32", "10.2.0.0/16"), Status::bad_argument);
    EXPECT_EQ(asking(hidden, "10.1.0.0/24[tcp/443]", "10.2.0.0/16"), Status::bad_argument);
    EXPECT_EQ(asking(Plan(1), "10.1.0.11/32", "10.2.0.9/32"), Status::ok);
}

TEST_P(HostilePath, Rule8CountersShowNeitherAnInnerLengthNorAKindOfDrop) {
    const auto counted_for = [&](const auto& send) {
        const std::vector<SaReport> before = network.one.esp->report();
        send();
        std::vector<uint64_t> counted;
        for (size_t i = 0; const SaReport& sa : network.one.esp->report()) {
            counted.push_back(sa.usage.packets - before[i].usage.packets);
            counted.push_back(sa.usage.bytes - before[i++].usage.bytes);
        }
        return counted;
    };
    const auto passing = [&](const Packet& packet) {
        return counted_for([&] { network.pass(network.two, packet); });
    };
    EXPECT_EQ(passing(datagram("10.2.0.9", "10.1.0.11", 99)), passing(datagram("10.2.0.9", "10.1.0.11", 102)));
    EXPECT_NE(passing(datagram("10.2.0.9", "10.1.0.11", 99)), passing(datagram("10.2.0.9", "10.1.0.11", 103)));

    const auto dropped = [&](uint8_t outer_class, const char* destination) {
        Packet esp = network.two.esp->encapsulate(datagram("10.2.0.9", destination)).packet;
        IpPacket view;
        EXPECT_TRUE(view.read(esp));
        set_traffic_class(view, outer_class);
        return counted_for([&] { EXPECT_EQ(network.arrive(network.one, esp), Verdict::refused); });
    };
    EXPECT_EQ(dropped(0, "10.1.0.99"), dropped(ecn::ce, "10.1.0.99"));
}

TEST_P(HostilePath, Rule8TheMarkCeShowsNothingOfTheInnerEcnField) {
    for (const uint8_t inner_class : {0, 2}) {
        Packet esp =
            network.two.esp->encapsulate(changed(datagram("10.2.0.9", "10.1.0.11"), 64, false, inner_class)).packet;
        IpPacket view;
        ASSERT_TRUE(view.read(esp));
        set_traffic_class(view, ecn::ce);
        const Result onward = network.one.esp->decapsulate(esp);
        ASSERT_EQ(std::tuple(onward.verdict, onward.packet.at(1)), std::tuple(Verdict::ok, ecn::ce));

        const Result arrived = vm("vm1").decapsulate(onward.packet);
        EXPECT_EQ(arrived.verdict, Verdict::ok);
        EXPECT_EQ(arrived.packet.at(1), inner_class == 0 ? 0 : ecn::ce);
    }
}

}  // namespace
}  // namespace egw::test
