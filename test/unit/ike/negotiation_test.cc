// What two ends agree on, and what they say when they cannot.
#include "machine/explain.hh"
#include "network.hh"
#include "wire/ike/limits.hh"

namespace egw::test {
namespace {

testing::AssertionResult says(const End& end, std::initializer_list<const char*> parts) {
    for (const char* part : parts) {
        if (end.log.find(part) == std::string::npos)
            return testing::AssertionFailure() << "no \"" << part << "\" in\n" << end.log;
    }
    return testing::AssertionSuccess();
}

void try_for_a_while(Network& network) {
    network.begin();
    network.run_for(3s);
    EXPECT_TRUE(network.one.esp->report().empty() && network.two.esp->report().empty());
}

// IKE_SA_INIT requests that will never be followed up, from addresses of their own.
void flood(Network& network, size_t count, const char* address = nullptr) {
    const agent::Datagram sample = network.history.front().datagram;
    static uint64_t spi = 0;
    for (size_t i = 0; i < count; ++i) {
        agent::Datagram forged = sample;
        MutableBytes(forged.message).set_u64(0, ++spi);
        forged.path.remote =
            host::parse_address(address != nullptr ? address : "203.0.113." + std::to_string(i % 250));
        network.two.perform(network.two.agent->receive(network.now(), forged));
    }
}

Plan open_to_all() {
    Plan plan(2);
    plan.rules.peer = plan.settings.peer = {};
    return plan;
}

TEST(Negotiation, AnotherGroupIsNamedAndTheRetryWorksInEachExchange) {
    Network network(Plan(1).ike("aes256gcm16-prfsha256-x25519-ecp256").esp("aes256gcm16-ecp256-modp2048-noesn"),
                    Plan(2).ike("aes256gcm16-prfsha256-ecp256").esp("aes256gcm16-modp2048-noesn"));
    network.connect();
    const InFlight refusal = network.history.at(1);
    const ike::Payloads payloads(refusal.header().first, Bytes(refusal.datagram.message).from(ike::header_size));
    EXPECT_EQ(copy_of(payloads.find(ike::NotifyType::invalid_ke_payload)->data), Buffer({0, 19}));

    for (const size_t messages : {6, 4}) {  // the second time, it knows the group
        network.history.clear();
        network.rekey(network.one, false);
        network.deliver_all();
        EXPECT_EQ(network.history.size(), messages);
        EXPECT_EQ(agent::to_text(network.one.children().at(0).suite), "aes256gcm16-modp2048-noesn");
    }
    EXPECT_EQ(network.one.event_log().last_error + network.two.event_log().last_error, "");
}

TEST(Negotiation, ACookieAndThenAnotherGroupStillAuthenticate) {
    Network network(Plan(1).ike("aes256gcm16-prfsha256-x25519-ecp256"),
                    open_to_all().ike("aes256gcm16-prfsha256-ecp256"));
    network.begin();
    flood(network, 40);
    const uint64_t before = network.two.agent->half_open_table().cookies_sent();
    network.deliver_all();
    EXPECT_EQ(network.two.agent->half_open_table().cookies_sent(), before + 1);
    EXPECT_EQ(network.history.size(), 8);
    EXPECT_TRUE(network.settled());
}

TEST(Negotiation, RetriesWithNewCookiesAreBounded) {
    Network network;
    network.begin();
    const InFlight first = network.flying.front();
    const Path back{first.datagram.path.remote, first.datagram.path.local, ike::port, ike::port};
    for (uint8_t i = 0; i < 50; ++i) {
        const Buffer challenge = unprotected_answer(first.header(), ike::NotifyType::cookie, Buffer(16, i));
        network.take(network.one, network.one.agent->receive(network.now(), {back, challenge}));
    }
    EXPECT_EQ(network.history.size(), 1 + agent::timing::retries);
    EXPECT_TRUE(says(network.one, {"keeps asking for another cookie"}));
}

TEST(Negotiation, AFloodCostsFewEcallsAndLeavesTunnelsAndHonestPeersWorking) {
    Network network(Plan(1), open_to_all());
    network.connect();
    const uint64_t before = network.two.ike->ecalls();
    flood(network, 2000);
    flood(network, 2000, "192.0.2.1");
    EXPECT_LE(network.two.ike->ecalls() - before, agent::timing::without_cookie);
    EXPECT_LE(network.two.agent->half_open_table().size(), agent::timing::without_cookie);

    network.rekey(network.one, false);
    network.run_for(6s);
    EXPECT_EQ(network.one.event_log().child_rekeys, 1);
    network.one.lose_agent();
    network.attach(network.one);
    network.run_for(30s);
    EXPECT_EQ(network.two.event_log().connections, 2);
    EXPECT_EQ(network.two.agent->half_open_table().size(), 0);
    EXPECT_TRUE(network.settled());
}

TEST(Negotiation, ThoseWhoAnswerCookiesAreLimitedForEachAddressAndInAll) {
    Network network(Plan(1), open_to_all());
    network.begin();
    const InFlight sample = network.flying.front();
    const auto knock = [&](uint64_t spi, int address) {
        agent::Datagram request = sample.datagram;
        MutableBytes(request.message).set_u64(0, spi);
        request.path.remote = host::parse_address("203.0.113." + std::to_string(address));
        const Buffer answer = network.two.perform(network.two.agent->receive(network.now(), request)).at(0).message;
        if (Bytes(answer).u64(8) != 0) return;
        Buffer cookie = copy_of(Bytes(answer).from(ike::header_size));
        ike::Header header = present(ike::read_header(request.message));
        cookie[0] = static_cast<uint8_t>(std::exchange(header.first, ike::PayloadType::notify));
        header.length += cookie.size();
        request.message = join(encode(header), cookie, Bytes(request.message).from(ike::header_size));
        network.two.agent->receive(network.now(), request);
    };
    for (uint64_t spi = 1; spi < 100; ++spi) knock(spi, 1);
    EXPECT_EQ(network.two.agent->half_open_table().size(), agent::timing::half_open_per_address);
    for (uint64_t spi = 100; spi < 700; ++spi) knock(spi, spi % 200);
    EXPECT_EQ(network.two.agent->half_open_table().size(), limits::half_open);
    network.deliver_all();
    EXPECT_TRUE(network.settled());
}

TEST(Negotiation, EverythingNarrowsToBothOfTwoSubnets) {
    for (const bool wide_initiator : {true, false}) {
        const char* two_subnets = "10.2.0.0/16 10.3.0.0/16";
        Network network(Plan(1).subnets("10.1.0.0/16", wide_initiator ? "0.0.0.0/0" : two_subnets),
                        Plan(2).subnets(wide_initiator ? two_subnets : "0.0.0.0/0", "10.1.0.0/16"));
        network.connect();
        for (const char* far : {"10.2.0.9", "10.3.0.9"}) {
            EXPECT_EQ(network.send(network.one, "10.1.0.5", far), Verdict::ok);
            EXPECT_EQ(network.send(network.two, far, "10.1.0.5"), Verdict::ok);
        }
        EXPECT_EQ(network.send(network.one, "10.1.0.5", "10.4.0.9"),
                  wide_initiator ? Verdict::no_sa : Verdict::no_tunnel);
        EXPECT_EQ(network.one.children().size(), 1);
    }
}

TEST(Negotiation, ASubnetThatThePeerLacksIsNamedAndTheOtherWorksOn) {
    Network network(Plan(1).subnets("10.1.0.0/16", "10.9.0.0/16 10.2.0.0/16"));
    network.connect();
    network.run_for(1min);
    EXPECT_TRUE(network.settled());
    EXPECT_TRUE(says(network.two, {"offered local 10.9.0.0/16", "configured local 10.2.0.0/16"}));
    EXPECT_EQ(network.one.event_log().connections, 1);
}

TEST(Negotiation, Ipv6WorksInsideAndOutside) {
    Plan one(1);
    Plan two(2);
    two.rules.peer = two.settings.peer = one.address = host::parse_address("2001:db8::1");
    one.rules.peer = one.settings.peer = two.address = host::parse_address("2001:db8::2");
    Network network(one.subnets("fd01::/32 10.1.0.0/16", "fd02::/32 10.2.0.0/16"),
                    two.subnets("::/0 10.2.0.0/16", "fd01::/16 10.1.0.0/16"));
    network.connect();
    EXPECT_EQ(network.send(network.one, "fd01::5", "fd02::9"), Verdict::ok);
    EXPECT_TRUE(network.settled());
}

TEST(Negotiation, ProposalsThatDifferAreShownSideBySide) {
    Network ike(Plan(1).ike("aes128-sha256-prfsha256-x25519"));
    try_for_a_while(ike);
    EXPECT_TRUE(says(ike.one, {"accepts none of our IKE proposals", "aes128-sha256-prfsha256-x25519"}));
    EXPECT_TRUE(says(ike.two, {"offered aes128-sha256-prfsha256-x25519; configured aes256gcm16-prfsha256-x25519"}));

    Network esp(Plan(1).esp("chacha20poly1305-noesn"));
    try_for_a_while(esp);
    EXPECT_TRUE(says(esp.one, {"accepts none of our ESP proposals", "chacha20poly1305"}));
    EXPECT_TRUE(says(esp.two, {"offered chacha20poly1305-noesn; configured aes256gcm16-noesn"}));
}

TEST(Negotiation, AWrongKeyOrIdentityIsNamedAtBothEnds) {
    Plan wrong_key(1);
    wrong_key.shared_key = "another key";
    Plan wrong_name(1);
    wrong_name.rules.local_id.data = copy_of(text_bytes(std::string("new\nline")));
    for (const Plan& plan : {wrong_key, wrong_name}) {
        Network network(plan);
        try_for_a_while(network);
        for (const End* end : {&network.one, &network.two})
            EXPECT_TRUE(says(*end, {"the pre-shared key or identity does not match"}));
        if (plan.shared_key.empty()) {
            EXPECT_TRUE(says(network.two, {"write remote_id = \"fqdn:#6e65770a6c696e65\""}));
        }
    }
}

TEST(Negotiation, APfsMismatchIsNamedAndTheTunnelIsMadeAnewWhenItsChildSaExpires) {
    Network network(Plan(1).esp("aes256gcm16-x25519-noesn"));
    network.connect();
    network.rekey(network.one, false);
    network.rekey(network.two, false);
    network.deliver_all();
    EXPECT_TRUE(says(network.one, {"the likely cause is the PFS group", "The peer offers no PFS group"}));
    EXPECT_TRUE(
        says(network.two, {"offered aes256gcm16-x25519-noesn; configured aes256gcm16-noesn. The peer offers PFS"}));
    EXPECT_TRUE(network.settled());
    network.run_for(67min);
    EXPECT_EQ(network.one.event_log().connections, 2);
    EXPECT_TRUE(network.settled());
}

TEST(Negotiation, NoChangedOrCutMessageIsTakenForTheRealOne) {
    Network network;
    network.connect();
    network.rekey(network.one, false);
    const InFlight real = network.flying.front();
    const auto ignored = [&](Buffer message) {
        if (message.size() >= ike::header_size) MutableBytes(message).set_u32(24, message.size());
        if (message == real.datagram.message) return;
        for (const agent::Datagram& answer :
             network.two.perform(network.two.agent->receive(network.now(), {real.datagram.path, message})))
            EXPECT_EQ(present(ike::read_header(answer.message)).first, ike::PayloadType::notify);
    };
    for (size_t at = 0; at < real.datagram.message.size(); ++at) {
        ignored(copy_of(Bytes(real.datagram.message).first(at)));
        for (const uint8_t bit : {0x01, 0x08, 0x20, 0x80}) {
            Buffer changed = real.datagram.message;
            changed[at] ^= bit;
            ignored(changed);
        }
    }
    EXPECT_EQ(network.two.event_log().child_rekeys, 0);
    network.run_for(6s);
    EXPECT_EQ(network.two.event_log().child_rekeys, 1);
    EXPECT_TRUE(network.settled());
}

}  // namespace
}  // namespace egw::test
