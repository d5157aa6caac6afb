// Endpoints under `forward` and `relay`, with an honest host. End 1 is the cloud's gateway.
#include "network.hh"

namespace egw::test {
namespace {

class Endpoints : public testing::TestWithParam<Action> {
protected:
    Endpoints() : network(Plan(1).protect(GetParam())) { network.connect(); }

    bool all_reached() { return network.reaches("vm1") && network.reaches("vm2"); }
    size_t sas_of(const std::string& vm) { return network.one.vms.at(vm).esp->report().size(); }
    size_t usual_sas() const { return GetParam() == Action::forward ? 3 : 2; }

    Network network;
};

INSTANTIATE_TEST_SUITE_P(Protected, Endpoints, testing::Values(Action::forward, Action::relay));

TEST_P(Endpoints, NoPacketIsLostAtAnyStepOfARekeyFromEitherEnd) {
    for (End* end : {&network.one, &network.two, &network.one}) {
        network.rekey(*end, false);
        for (; !network.flying.empty(); network.deliver()) ASSERT_TRUE(all_reached()) << network.one.log;
        ASSERT_TRUE(all_reached());
    }
    EXPECT_EQ(network.one.event_log().child_rekeys, 3U);
    network.run_for(7s);
    EXPECT_EQ(sas_of("vm1"), usual_sas());
}

TEST_P(Endpoints, HopsAreRenewedAndTheOldOnesGo) {
    network.one.plan.settings.esp_lifetime = 20s;
    network.update(network.one);
    network.one.restart("vm1");
    network.run_for(2s);
    std::set<uint32_t> hops;
    for (int second = 0; second < 50; ++second) {
        network.run_for(1s);
        ASSERT_TRUE(all_reached()) << network.one.log;
        ASSERT_LE(sas_of("vm1"), 2 * usual_sas());
        hops.insert(network.one.agent->endpoints().links().at("vm1").hops().at("tunnel").spi);
    }
    EXPECT_EQ(hops.size(), 3U);
}

TEST_P(Endpoints, OneThatIsDownHoldsNobodyUpAndCatchesUp) {
    network.one.vms["vm2"].reachable = false;
    for (uint64_t rekeys = 1; rekeys <= 3; ++rekeys) {
        network.rekey(network.two, false);
        for (int step = 0; step < 4; ++step) {
            network.run_for(rekeys == 1 ? 100ms : 1ms);  // only the first waits for it
            ASSERT_TRUE(network.reaches("vm1"));
        }
        EXPECT_EQ(network.two.event_log().child_rekeys, rekeys);
        EXPECT_EQ(network.two.event_log().retransmissions, 0U);
    }
    network.one.vms["vm2"].reachable = true;
    network.run_for(1s);
    EXPECT_TRUE(all_reached());

    network.one.vms["vm2"].reachable = false;
    network.run_for(15s);
    EXPECT_FALSE(network.one.agent->endpoints().links().at("vm2").linked());
    network.one.vms["vm2"].reachable = true;
    EXPECT_TRUE(all_reached());  // with the SAs that it still has
    network.run_for(10s);
    EXPECT_TRUE(all_reached() && network.one.agent->endpoints().links().at("vm2").linked());
    EXPECT_EQ(sas_of("vm2"), usual_sas());
}

TEST_P(Endpoints, OneThatRestartsGetsNewKeysAndNoOldPacketOpensAgain) {
    const Packet before = network.pass(network.two, datagram("10.2.0.9", "10.1.0.11")).packet;
    ASSERT_EQ(network.one.vms["vm1"].esp->decapsulate(before).verdict, Verdict::ok);
    const std::vector<Buffer> heard = network.one.vms["vm1"].heard;

    network.one.restart("vm1");
    for (const Buffer& message : heard) network.one.vms["vm1"].answer(message);
    EXPECT_EQ(sas_of("vm1"), 0U);
    network.run_for(2s);
    EXPECT_TRUE(all_reached()) << network.one.log;
    EXPECT_EQ(network.one.vms["vm1"].esp->decapsulate(before).verdict, Verdict::unknown_spi);
}

TEST_P(Endpoints, TrafficGoesOnThroughANewAgentAndComesBackAfterANewRouter) {
    network.run_for(1s);
    network.one.lose_agent();
    network.attach(network.one);
    EXPECT_TRUE(all_reached()) << network.one.log;  // by new hops, under the old Child SA
    network.run_for(10s);
    EXPECT_TRUE(all_reached());
    EXPECT_EQ(sas_of("vm1"), usual_sas());

    network.one.lose_router();
    network.attach(network.one);
    network.run_for(2s);
    EXPECT_TRUE(all_reached()) << network.one.log;
    EXPECT_EQ(sas_of("vm1"), usual_sas());
}

TEST_P(Endpoints, OneThatIsLinkedAlreadyIsReachedAsSoonAsATunnelGetsIt) {
    std::vector<uint32_t>& listed = network.one.plan.paths.tunnels[0].endpoints;
    listed.pop_back();
    network.one.plan.settings.endpoints.pop_back();
    network.update(network.one);
    network.run_for(2s);
    EXPECT_FALSE(network.reaches("vm2"));
    network.one.plan.protect(GetParam());
    network.update(network.one);
    network.deliver_all();
    EXPECT_TRUE(all_reached()) << network.one.log;
}

TEST_P(Endpoints, ThePeersListNarrowsThePolicysAndNeverWidensIt) {
    Plan cloud = Plan(1).protect(GetParam()).start(agent::Start::respond);
    Plan site = Plan(2).start(agent::Start::always);
    site.paths.tunnels = {
        {0, Action::terminate, {}, {host::parse_address("10.1.0.12"), host::parse_address("10.1.0.13")}}};
    Network narrowed(cloud, site);
    narrowed.connect();
    for (End* end : {&narrowed.one, &narrowed.two}) {
        EXPECT_TRUE(narrowed.reaches("vm2"));
        EXPECT_EQ(narrowed.to_vm("vm1"), Verdict::refused);
        EXPECT_EQ(narrowed.from_vm("vm1"), Verdict::refused);
        EXPECT_EQ(narrowed.one.vms["vm1"].esp->report().size(), 2U);  // its hop, and never the tunnel's key
        EXPECT_EQ(narrowed.pass(narrowed.two, datagram("10.2.0.9", "10.1.0.13")).verdict, Verdict::refused);
        narrowed.rekey(*end, false);
        narrowed.deliver_all();
    }
}

TEST(ForwardingEndpoints, ARekeyWaitsForALostRecordToBeSentAgain) {
    Network network(Plan(1).protect(Action::forward));
    network.connect();
    network.one.vms["vm1"].reachable = false;
    network.rekey(network.two, false);
    network.deliver_all();
    network.one.vms["vm1"].reachable = true;
    EXPECT_EQ(network.two.event_log().child_rekeys, 0U);
    for (int step = 0; step < 15; ++step) {
        network.run_for(10ms);
        ASSERT_TRUE(network.reaches("vm1"));
    }
    EXPECT_EQ(network.two.event_log().child_rekeys, 1U);
}

}  // namespace
}  // namespace egw::test
