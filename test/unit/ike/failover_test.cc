// How soon a dead or restarted peer is noticed, and that a bad path is not taken for one. The clock is simulated.
#include <random>

#include "network.hh"

namespace egw::test {
namespace {

// What the router tells the agent every half second while a tunnel sends and receives nothing.
void send_for_a_while(Network& network, End& end) {
    const std::vector<agent::Child> children = end.children();
    const SaEvent lacking{0, SaEvent::Kind::no_sa, 0, host::parse_address("10.1.0.5"),
                          host::parse_address("10.2.0.5")};
    const SaEvent event =
        children.empty() ? lacking : SaEvent{children.back().spi, SaEvent::Kind::unanswered, 0, {}, {}};
    network.take(end, end.agent->handle(network.now(), event));
}

agent::Duration time_until_it_carries(Network& network) {
    const agent::Time began = network.clock;
    while (!network.carries() && network.clock < began + 1min) {
        network.run_for(500ms);
        send_for_a_while(network, network.one);
        network.deliver_all();
    }
    return std::chrono::ceil<agent::Duration>(network.clock - began);
}

TEST(Failover, ADeadPeerIsNoticedTwoSecondsAfterTrafficGoesUnanswered) {
    Network network;
    network.connect();
    network.cut = true;
    send_for_a_while(network, network.one);
    network.run_for(1999ms);
    EXPECT_TRUE(network.one.tunnel().working());
    network.run_for(1ms);
    EXPECT_FALSE(network.one.tunnel().working());
}

TEST(Failover, APeerThatReturnsIsReachedWithinTwoSecondsHoweverLongItWasAway) {
    Network network;
    network.connect();
    for (const int seconds : {1, 3, 10, 31, 33, 45, 64, 200}) {
        network.cut = true;
        network.two.lose_router();
        network.two.lose_agent();
        network.attach(network.two);
        for (int half = 0; half < 2 * seconds; ++half) {
            network.run_for(500ms);
            send_for_a_while(network, network.one);
        }
        network.cut = false;
        EXPECT_LE(time_until_it_carries(network), 2s) << seconds << network.one.log;
        network.run_for(1min);
    }
}

// After a short outage the old IKE SA answers again, beside the new one. The peer sends on either until it is told.
TEST(Failover, ClosingADuplicateIkeSaLosesNoPacketThatIsOnItsWay) {
    Network network;
    network.connect();
    for (uint64_t connections = 2; connections <= 10; ++connections) {
        send_for_a_while(network, network.one);
        for (int step = 0; step < 200 && network.one.event_log().connections < connections; ++step) {
            if (network.flying.empty()) {
                network.tick();
            } else if (network.flying.front().header().exchange == ike::Exchange::informational) {
                network.lose();
            } else {
                network.deliver();
            }
        }
        ASSERT_EQ(network.one.event_log().connections, connections);
        for (int second = 0; second < 40; ++second) {
            const Result sent = network.two.esp->encapsulate(datagram("10.2.0.9", "10.1.0.5"));
            ASSERT_EQ(sent.verdict, Verdict::ok);
            network.run_for(1s);
            ASSERT_EQ(network.arrive(network.one, sent.packet), Verdict::ok) << network.one.log;
        }
        EXPECT_TRUE(network.settled());
    }
}

TEST(Failover, AResponderThatHasRestartedTellsThePeerAtItsFirstPacket) {
    Network network;
    network.connect();
    network.run_for(2s);
    network.two.lose_router();
    network.two.lose_agent();
    network.attach(network.two);
    const SaEvent unknown{0,     SaEvent::Kind::unknown_spi, 0, network.one.plan.address, network.two.plan.address,
                          0x1234};
    network.take(network.two, network.two.agent->handle(network.now(), unknown));
    network.deliver_all();
    network.run_for(500ms);
    EXPECT_TRUE(network.carries()) << network.one.log;
}

TEST(Failover, APeerThatSendsUnderTheOtherMachinesSasIsRekeyedWhileTunnelsWaitForADeadPeer) {
    Plan plan(1);
    plan.in_pair = true;
    for (int i = 0; i < 30; ++i) {
        const std::string number = std::to_string(i);
        plan.also(number, "10.1.0.0/16", ("10.3." + number + ".0/24").c_str(), agent::Start::always);
        plan.others.back().first.peer = plan.others.back().second.peer = host::parse_address("192.0.2.99");
    }
    Network network(plan);
    network.begin();
    network.run_for(5s);
    ASSERT_EQ(network.one.event_log().child_rekeys, 0U);
    const SaEvent unknown{0,     SaEvent::Kind::unknown_spi, 0, network.two.plan.address, network.one.plan.address,
                          0x1234};
    network.take(network.one, network.one.agent->handle(network.now(), unknown));
    network.run_for(1s);
    EXPECT_EQ(network.one.event_log().child_rekeys, 1U);
}

TEST(Failover, NeitherAFifthLostEachWayNorALongRoundTripIsTakenForDeath) {
    for (const auto& [lost_in_100, delay] : {std::pair(20U, 0ms), std::pair(0U, 300ms)}) {
        Network network;
        network.connect();
        std::minstd_rand random(1);
        std::deque<std::pair<agent::Time, InFlight>> delayed;
        for (int step = 0; step < 30000; ++step) {  // ten minutes of traffic in one direction
            if (step % 25 == 0) send_for_a_while(network, network.one);
            for (const InFlight& sent : std::exchange(network.flying, {})) {
                if (random() % 100 >= lost_in_100) delayed.emplace_back(network.clock + delay, sent);
            }
            for (; !delayed.empty() && delayed.front().first <= network.clock; delayed.pop_front())
                network.take(*delayed.front().second.to, delayed.front().second.to->agent->receive(
                                                             network.now(), delayed.front().second.datagram));
            for (const agent::Time next = network.clock + 20ms; network.clock < next;) network.tick(next);
            ASSERT_TRUE(network.one.tunnel().working()) << network.one.log;
        }
        EXPECT_EQ(network.one.event_log().connections, 1U);
        EXPECT_GT(network.history.size(), 1000U);
    }
}

TEST(Failover, APeerThatRejectsUsIsNotHurriedByTraffic) {
    Plan other(2);
    other.shared_key = "another key than the first end has";
    Network network(Plan(1), other);
    network.begin();
    for (int half = 0; half < 120; ++half) {
        network.run_for(500ms);
        send_for_a_while(network, network.one);
    }
    EXPECT_TRUE(network.one.event_log().error_count > 5 && network.one.event_log().error_count < 20);
}

}  // namespace
}  // namespace egw::test
