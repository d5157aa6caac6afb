// For the images of test/unit/cores, which have no endpoints, chains, clients or manual keys.
#include "network.hh"

namespace egw::test {
namespace {

Plan without_sections(int number) {
    Plan plan(number);
    plan.feature_sections = false;
    return plan;
}

TEST(CoresAlone, CarryATunnelThroughRekeysAndANewPolicy) {
    Network network(without_sections(1), without_sections(2));
    network.connect();
    for (const bool ike_sa : {false, true}) {
        network.rekey(network.one, ike_sa);
        network.run_for(1min);
    }
    network.update(network.two);
    network.run_for(1min);
    EXPECT_TRUE(network.settled());
    EXPECT_EQ(network.one.event_log().connections, 1);
    EXPECT_EQ(network.one.event_log().child_rekeys, 1);
    EXPECT_EQ(network.one.event_log().ike_rekeys, 1);
}

TEST(CoresAlone, RefuseAPolicyThatAsksForAFeature) {
    const Plan plan = Plan(1).protect(Action::relay);
    host::IkeEnclave ike(options());
    Tenant tenant;
    tenant.paths = plan.paths;
    EXPECT_EQ(status_of([&] { tenant.provision(ike, plan.policy()); }), Status::bad_policy);
}

}  // namespace
}  // namespace egw::test
