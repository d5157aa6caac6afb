// A tunnel and its backup, both to the other end, which has the same two.
#include "network.hh"

namespace egw::test {
namespace {

class Backups : public testing::TestWithParam<Action> {
protected:
    Backups() : network((protects() ? Plan(1).protect(GetParam(), 1) : Plan(1)).backup(), Plan(2).backup()) {
        network.connect();
    }

    static bool protects() { return GetParam() != Action::terminate; }

    // The tunnel by which a packet leaves end 1. Packets must pass both ways.
    std::string sender() {
        const auto sent = [&] {
            std::map<uint32_t, uint64_t> packets;
            for (const SaReport& sa : network.one.esp->report()) {
                if (sa.parameters.direction == Direction::out) packets[sa.child] = sa.usage.packets;
            }
            return packets;
        };
        auto before = sent();
        if (!(protects() ? network.reaches("vm1") : network.carries())) return "none";
        auto after = sent();
        for (const agent::Tunnel& tunnel : network.one.agent->tunnels()) {
            for (const agent::Session& session : tunnel.sessions()) {
                for (const agent::Child& child : session.children().all()) {
                    if (after[child.spi] > before[child.spi]) return tunnel.settings().name;
                }
            }
        }
        return "unknown";
    }

    void connect(bool wanted) {
        network.take(network.one, network.one.agent->connect(network.now(), "tunnel", wanted));
        network.deliver_all();
    }

    Network network;
};

INSTANTIATE_TEST_SUITE_P(Each, Backups, testing::Values(Action::terminate, Action::forward, Action::relay));

TEST_P(Backups, NoRekeyMovesTheTraffic) {
    for (const char* name : {"backup", "tunnel", "backup", "backup"}) {
        network.take(network.one, network.one.agent->rekey(network.now(), name, false));
        for (; !network.flying.empty(); network.deliver()) EXPECT_EQ(sender(), "tunnel");
        EXPECT_EQ(sender(), "tunnel");
    }
}

TEST_P(Backups, TheBackupSendsOnlyWhileTheTunnelIsDown) {
    for (int round = 0; round < 2; ++round) {
        connect(false);
        EXPECT_EQ(sender(), "backup");
        connect(true);
        EXPECT_EQ(sender(), "tunnel");
    }
}

TEST_P(Backups, ATunnelWhosePeerIsSilentGivesWayBeforeItIsGivenUp) {
    const uint64_t dead = network.one.tunnel().sessions().front().rank();
    const auto run_without_it = [&](agent::Duration duration) {
        for (const agent::Time end = network.clock + duration; network.clock < end; network.tick(end)) {
            while (!network.flying.empty()) {
                const ike::Header header = network.flying.front().header();
                header.initiator_spi == dead || header.opens_sa() ? network.lose() : network.deliver();
            }
        }
    };
    run_without_it(15s);
    EXPECT_TRUE(network.one.tunnel().up() && !network.one.tunnel().working());
    EXPECT_EQ(sender(), "backup");
    network.run_for(10s);
    EXPECT_EQ(sender(), "tunnel");
}

TEST_P(Backups, ANewRouterLearnsWhichOneSends) {
    connect(false);
    network.one.lose_router();
    network.attach(network.one);
    network.run_for(5s);
    EXPECT_EQ(sender(), "backup");
    connect(true);
    EXPECT_EQ(sender(), "tunnel");
}

}  // namespace
}  // namespace egw::test
