// The host chooses which route-based tunnel a packet enters. That choice must give it nothing of any other
// tunnel's.
#include "network.hh"

namespace egw::test {
namespace {

using agent::Start;

constexpr uint32_t first_id = 7, second_id = 8;
constexpr const char* everything = "0.0.0.0/0";

struct Passed {
    Outcome outcome;
    Packet packet;
};

Passed through(End& end, Operation operation, const Packet& packet, uint32_t interface_id = 0) {
    std::vector<Packet> packets{packet};
    std::vector<Slot> slots = slots_for(packets);
    Outcome outcome{};
    end.esp->process(operation, 0, slots, &outcome, interface_id);
    packets[0].resize(outcome.size);
    return {outcome, packets[0]};
}

Verdict sent_into(End& end, uint32_t interface_id, const Packet& packet = datagram()) {
    return through(end, Operation::encapsulate, packet, interface_id).outcome.verdict;
}

// Adds two route-based tunnels for everything, after the plan's first tunnel.
Plan with_two_devices(Plan plan, Start second = Start::always) {
    const bool initiates = plan.settings.start == Start::always;
    plan.also("first", everything, everything, plan.settings.start);
    plan.also("second", everything, everything, initiates ? second : Start::respond);
    plan.route_based = {{1, first_id}, {2, second_id}};
    return plan;
}

TEST(HostileRouteBased, TwoWithTheSameSubnetsEachCarryTheirOwnDevicesPackets) {
    Network network(with_two_devices(Plan(1)), with_two_devices(Plan(2)));
    network.connect();
    const Packet plain = datagram("192.168.0.1", "172.16.0.1");
    for (const uint32_t id : {first_id, second_id, first_id}) {
        const Passed sent = through(network.one, Operation::encapsulate, plain, id);
        const Passed arrived = through(network.two, Operation::decapsulate, sent.packet);
        EXPECT_EQ(arrived.packet, plain);
        EXPECT_EQ(arrived.outcome.interface_id, id);
    }
    EXPECT_NE(sent_into(network.one, 0, plain), Verdict::ok);
    EXPECT_NE(sent_into(network.one, second_id + 1, plain), Verdict::ok);
}

TEST(HostileRouteBased, OneThatIsDownDoesNotFallThroughToTheOther) {
    Network network(with_two_devices(Plan(1), Start::respond), with_two_devices(Plan(2)));
    network.connect();
    const Packet plain = datagram("192.168.0.1", "172.16.0.1");
    EXPECT_EQ(sent_into(network.one, first_id, plain), Verdict::ok);
    EXPECT_EQ(sent_into(network.one, second_id, plain), Verdict::no_sa);
}

TEST(HostileRouteBased, Rule12NeitherCarriesTheSubnetsOfANarrowerTunnel) {
    const Plan other = Plan(2).subnets("10.9.0.0/16", "10.8.0.0/16");  // so that it sends what end 1 must refuse
    Network network(with_two_devices(Plan(1)), with_two_devices(other));
    network.begin();
    network.run_for(5s);
    ASSERT_EQ(sent_into(network.one, first_id, datagram("192.168.0.1", "172.16.0.1")), Verdict::ok);
    EXPECT_NE(sent_into(network.one, first_id), Verdict::ok);
    const Passed posing = through(network.two, Operation::encapsulate, datagram("10.2.0.9", "10.1.0.5"), first_id);
    ASSERT_EQ(posing.outcome.verdict, Verdict::ok);
    EXPECT_EQ(network.arrive(network.one, posing.packet), Verdict::selector);
}

TEST(HostileRouteBased, Rule12OneForEverythingDoesNotCarryTheSubnetsOfANarrowerOne) {
    Plan plan = with_two_devices(Plan(1));
    plan.route_based.push_back({0, second_id + 1});
    Network network(plan, with_two_devices(Plan(2)));
    network.connect();
    EXPECT_EQ(sent_into(network.one, second_id + 1), Verdict::ok);
    EXPECT_NE(sent_into(network.one, first_id), Verdict::ok);
    EXPECT_EQ(sent_into(network.one, first_id, datagram("192.168.0.1", "172.16.0.1")), Verdict::ok);
}

TEST(HostileRouteBased, Rule4NoInterfaceFeedsAProtectedTunnelTheHostsPlaintext) {
    Network network(with_two_devices(Plan(1).protect(Action::relay)), with_two_devices(Plan(2)));
    network.connect();
    ASSERT_TRUE(network.reaches("vm1"));
    for (const uint32_t id : {0U, first_id, second_id})
        EXPECT_NE(sent_into(network.one, id, datagram("10.1.0.11", "10.2.0.9")), Verdict::ok);
}

TEST(HostileRouteBased, Rule4APolicyCannotGiveAProtectedTunnelADevice) {
    Plan plan = Plan(1).protect(Action::relay);
    plan.route_based = {{0, first_id}};
    EXPECT_NE(status_of([&] { const End end(plan); }), Status::ok);
}

TEST(HostileRouteBased, AnUpdateThatMovesATunnelToAnotherDeviceEndsItsSas) {
    Network network(with_two_devices(Plan(1)), with_two_devices(Plan(2)));
    network.connect();
    network.one.plan.route_based[0].interface_id = second_id + 1;
    network.update(network.one);
    const Packet plain = datagram("192.168.0.1", "172.16.0.1");
    EXPECT_NE(sent_into(network.one, first_id, plain), Verdict::ok);
    EXPECT_EQ(sent_into(network.one, second_id, plain), Verdict::ok);
    network.run_for(5s);
    EXPECT_EQ(sent_into(network.one, second_id + 1, plain), Verdict::ok);
}

}  // namespace
}  // namespace egw::test
