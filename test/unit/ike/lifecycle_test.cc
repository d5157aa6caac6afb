// A tunnel over time: lifetimes, outages, restarts and NATs.
#include "network.hh"
#include "wire/ip.hh"

namespace egw::test {
namespace {

using agent::Start;

TEST(Lifecycle, ATunnelCostsThreeEcallsToStartAndTwoToAnswer) {
    Network network;
    const uint64_t before = network.one.ike->ecalls();
    network.connect();
    EXPECT_EQ(network.one.ike->ecalls() - before, 3);
    EXPECT_EQ(network.two.ike->ecalls() - before, 2);
    EXPECT_EQ(network.history.size(), 4);
    EXPECT_TRUE(network.settled());
}

TEST(Lifecycle, BothSasAreRekeyedWithinTheirLifetimes) {
    Plan slow(2);
    slow.settings.ike_lifetime = slow.settings.esp_lifetime = 100h;
    slow.settings.liveness = 0s;
    Plan usual(1);
    usual.settings.liveness = 0s;
    Network network(usual, slow);
    network.connect();
    network.run_for(53min);
    EXPECT_EQ(network.one.event_log().child_rekeys, 0);
    network.run_for(7min + 1s);
    EXPECT_EQ(network.one.event_log().child_rekeys, 1);
    network.run_for(3h + 10s);
    EXPECT_EQ(network.one.event_log().ike_rekeys, 1);
    EXPECT_EQ(network.one.event_log().connections, 1);
    EXPECT_TRUE(network.carries());
}

TEST(Lifecycle, ASoftLimitOnBytesOrPacketsStartsARekeyFromEitherDirection) {
    for (const auto limit : {&ike::TunnelRules::rekey_bytes, &ike::TunnelRules::rekey_packets}) {
        Plan limited(1);
        limited.rules.*limit = limit == &ike::TunnelRules::rekey_bytes ? 50 * 100 : 50;
        Network network(limited);
        network.connect();
        uint64_t rekeys = 0;
        for (End* sender : {&network.one, &network.two}) {
            for (int i = 0; i < 49; ++i) ASSERT_EQ(network.send(*sender), Verdict::ok);
            EXPECT_TRUE(network.flying.empty());
            for (int i = 0; i < 2; ++i) ASSERT_EQ(network.send(*sender), Verdict::ok);
            network.deliver_all();
            EXPECT_EQ(network.one.event_log().child_rekeys, ++rekeys);
        }
    }
}

TEST(Lifecycle, TheEnclaveKeepsTheByteLimitWhateverTheAgentDoes) {
    Plan limited(1);
    limited.rules.byte_limit = 1000;
    Network network(limited);
    network.connect();
    for (int i = 0; i < 10; ++i) ASSERT_EQ(network.send(network.one), Verdict::ok);
    EXPECT_EQ(network.send(network.one), Verdict::expired);
}

TEST(Lifecycle, AChildSaThatCannotBeRekeyedIsReplacedOnceItIsExhausted) {
    Plan limited(1);
    limited.rules.rekey_bytes = 1000;
    limited.rules.byte_limit = 2000;
    Network network(limited.esp("aes256gcm16-x25519-noesn"));
    network.connect();
    for (int i = 0; i < 300; ++i) network.send(network.one);
    network.run_for(2s);
    EXPECT_TRUE(network.settled());
}

TEST(Lifecycle, APacketThatWasOnItsWayDuringARekeyArrives) {
    Network network;
    network.connect();
    const Packet early = network.one.esp->encapsulate(datagram()).packet;
    const Packet late = network.one.esp->encapsulate(datagram()).packet;
    network.rekey(network.one, false);
    network.run_for(4s);
    EXPECT_EQ(network.arrive(network.two, early), Verdict::ok);
    network.run_for(2s);
    EXPECT_EQ(network.arrive(network.two, late), Verdict::unknown_spi);
}

TEST(Lifecycle, ADeadPeerIsNoticedAndReconnectingNeverStops) {
    Network network;
    network.connect();
    network.cut = true;
    network.run_for(15s);
    EXPECT_EQ(network.one.event_log().last_error, "no answer from 192.0.2.2");
    network.run_for(30s);
    EXPECT_FALSE(network.one.tunnel().up() || network.two.tunnel().up());
    EXPECT_EQ(network.send(network.one), Verdict::no_sa);

    network.run_for(6h);
    EXPECT_LT(std::ranges::count(network.one.log, '\n'), 6 * 60 + 10);
    network.cut = false;
    network.run_for(9s);
    EXPECT_TRUE(network.settled());
}

TEST(Lifecycle, AShortOutageLeavesOneTunnel) {
    Network network;
    network.connect();
    network.cut = true;
    network.run_for(20s);
    network.cut = false;
    network.run_for(1min);
    EXPECT_TRUE(network.settled());
}

TEST(Lifecycle, ItReturnsAfterThePeerDeletesIt) {
    Network network;
    network.connect();
    network.take(network.two, network.two.agent->stop(network.now()));
    network.deliver_all();
    EXPECT_EQ(network.one.event_log().last_error, "the peer closed the tunnel");
    EXPECT_TRUE(network.one.esp->report().empty());
    network.two.lose_agent();
    network.attach(network.two);
    network.run_for(1s);
    EXPECT_TRUE(network.settled());
}

TEST(Lifecycle, ItReturnsAfterThePeerRebootsInSilence) {
    Network network;
    network.connect();
    network.two.lose_router();
    network.two.lose_agent();
    network.attach(network.two);
    network.run_for(16s);
    EXPECT_TRUE(network.settled());
}

TEST(Lifecycle, ASessionThatThePeerHasLostTakesNoTrafficFromALaterRekey) {
    Network network;
    network.connect();
    network.two.lose_router();
    network.two.lose_agent();
    network.attach(network.two);
    network.cut = true;
    network.run_for(15s);
    network.cut = false;
    while (!network.carries()) network.run_for(100ms);
    ASSERT_EQ(network.one.tunnel().sessions().size(), 2U);
    network.one.log.clear();
    network.rekey(network.two, false);
    network.deliver_all();
    EXPECT_TRUE(network.carries());
    network.run_for(1min);
    EXPECT_EQ(network.one.log.find("no answer"), std::string::npos) << network.one.log;
}

TEST(Lifecycle, InitialContactEndsWhatThePeerHadBefore) {
    Network network;
    network.connect();
    network.run_for(1s);
    network.one.lose_router();
    network.one.lose_agent();
    network.attach(network.one);
    network.deliver_all();
    EXPECT_TRUE(network.settled());
}

TEST(Lifecycle, TrafficFlowsWhileTheAgentIsGoneAndItsOldSasAreThenCleared) {
    for (const bool initiator : {true, false}) {
        Network network;
        network.connect();
        network.run_for(1s);
        End& end = initiator ? network.one : network.two;
        end.lose_agent();
        EXPECT_TRUE(network.carries());
        network.attach(end);
        for (int second = 0; second < 30; ++second) {
            network.run_for(1s);
            ASSERT_TRUE(network.carries()) << second;
        }
        EXPECT_TRUE(network.settled());
    }
}

TEST(Lifecycle, ANewRouterGetsNewChildSasUnderTheSameIkeSa) {
    Network network;
    network.connect();
    for (End* end : {&network.one, &network.two}) {
        end->lose_router();
        network.attach(*end);
        network.deliver_all();
        EXPECT_TRUE(network.settled());
        EXPECT_EQ(end->event_log().connections, 1);
    }
}

TEST(Lifecycle, OnlyItsOwnTrafficStartsATunnelThatWaitsForTraffic) {
    Network network(Plan(1).start(Start::traffic));
    network.begin();
    const auto no_sa_for = [&](const char* destination) {
        const SaEvent event{0, SaEvent::Kind::no_sa, 0, host::parse_address("10.1.0.5"),
                            host::parse_address(destination)};
        network.take(network.one, network.one.agent->handle(network.now(), event));
        network.run_for(1s);
    };
    no_sa_for("10.3.0.9");
    EXPECT_TRUE(network.history.empty());
    no_sa_for("10.2.0.9");
    EXPECT_TRUE(network.settled());
}

uint16_t peer_port(End& end) {
    return end.tunnel().sessions().front().path().remote_port;
}

TEST(Lifecycle, OnlyAnAuthenticFreshPacketFollowsANatsNewMapping) {
    Network network;
    network.nat_port = 10000;
    network.connect();
    const auto from_port = [](Packet packet, uint16_t port) {
        MutableBytes(packet).set_u16(ipv4_header_size, port);
        return packet;
    };
    const Packet delayed = network.one.esp->encapsulate(datagram()).packet;
    const Packet seen = network.one.esp->encapsulate(datagram()).packet;
    Packet forged = network.one.esp->encapsulate(datagram()).packet;
    forged.back() ^= 1;
    ASSERT_EQ(network.arrive(network.two, from_port(seen, 14500)), Verdict::ok);
    EXPECT_EQ(network.arrive(network.two, from_port(seen, 666)), Verdict::replay);
    EXPECT_EQ(network.arrive(network.two, from_port(forged, 666)), Verdict::authentication);
    EXPECT_EQ(network.arrive(network.two, from_port(delayed, 666)), Verdict::ok);
    InFlight repeated = network.history.at(2);
    repeated.datagram.path.remote_port = 666;
    network.flying.push_back(repeated);
    network.deliver_all();
    EXPECT_EQ(peer_port(network.two), 14500);

    network.nat_port = 20000;
    EXPECT_NE(network.send(network.two), Verdict::ok);
    EXPECT_TRUE(network.carries());
    EXPECT_EQ(peer_port(network.two), 24500);

    network.nat_port = 30000;  // with no traffic, the liveness check shows it
    network.run_for(11s);
    EXPECT_EQ(network.send(network.two), Verdict::ok);
    EXPECT_EQ(network.two.event_log().connections, 1);
}

TEST(Lifecycle, KeepalivesAreSentOnlyFromBehindANat) {
    for (const uint16_t nat_port : {0, 10000}) {
        Network network;
        network.nat_port = nat_port;
        network.connect();
        network.run_for(61s);
        EXPECT_EQ(network.keepalives, nat_port != 0 ? 3 : 0);
        EXPECT_EQ(network.one.esp->report().front().parameters.local_udp_port, nat_port != 0 ? 4500 : 0);
    }
}

TEST(Lifecycle, AStoppingAgentLetsNoPeerBeginAnotherSa) {
    Network network;
    network.attach(network.two);
    network.take(network.two, network.two.agent->stop(network.now()));
    network.attach(network.one);
    ASSERT_EQ(network.flying.size(), 1U);
    network.deliver();
    EXPECT_TRUE(network.flying.empty() && network.two.agent->idle());
}

TEST(Lifecycle, AStoppingAgentFinishesAnSaThatIsHalfOpenAndDeletesIt) {
    Network network;
    network.begin();
    network.deliver();
    network.take(network.two, network.two.agent->stop(network.now()));
    EXPECT_FALSE(network.two.agent->idle());
    network.deliver_all();
    EXPECT_TRUE(network.two.agent->idle());
    EXPECT_EQ(network.one.event_log().last_error, "the peer closed the tunnel");
}

TEST(Lifecycle, AStoppingAgentPacesItsDeletesAndRepeatsThoseThatAreLost) {
    Plan hub(1), branches(2);
    for (int number = 0; number < 200; ++number) {
        const std::string name = "branch" + std::to_string(number);
        const std::string subnet = "10.3." + std::to_string(number) + ".0/24";
        hub.also(name, "10.1.0.0/16", subnet.c_str(), Start::always);
        branches.also(name, subnet.c_str(), "10.1.0.0/16", Start::respond);
    }
    Network network(hub, branches.start(Start::respond));
    const auto up_at_the_peer = [&] {
        return std::ranges::count_if(network.two.agent->tunnels(),
                                     [](const agent::Tunnel& one) { return one.up(); });
    };
    network.begin();
    network.run_for(5s);
    ASSERT_EQ(up_at_the_peer(), 201);

    network.take(network.one, network.one.agent->stop(network.now()));
    EXPECT_EQ(network.flying.size(), 64U);  // all go to one address
    network.flying.clear();
    network.run_for(900ms);
    EXPECT_EQ(up_at_the_peer(), 0);
}

TEST(Lifecycle, ThePeerOfADisconnectedTunnelNeverTakesItForUp) {
    Network network;
    network.connect();
    network.take(network.two, network.two.agent->connect(network.now(), "tunnel", false));
    for (int step = 0; step < 200; ++step) {
        network.run_for(100ms);
        EXPECT_FALSE(network.one.tunnel().up());
    }
    network.take(network.two, network.two.agent->connect(network.now(), "tunnel", true));
    network.run_for(5s);
    EXPECT_TRUE(network.carries());
}

TEST(Lifecycle, ADisconnectedTunnelSlowsDownAnyPeerThatCallsAgainAtOnce) {
    Plan hub(2);
    hub.rules.peer = hub.settings.peer = Address();
    Network network(Plan(1), hub);
    network.connect();
    network.take(network.two, network.two.agent->connect(network.now(), "tunnel", false));
    for (int step = 0; step < 200; ++step) {
        network.run_for(100ms);
        if (!network.one.tunnel().up())
            network.take(network.one, network.one.agent->connect(network.now(), "tunnel", true));
        EXPECT_FALSE(network.carries());
    }
    EXPECT_LE(network.two.event_log().connections, 8U);
}

}  // namespace
}  // namespace egw::test
