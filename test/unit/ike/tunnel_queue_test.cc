// How many tunnels an agent starts at once.
#include "network.hh"

namespace egw::test {
namespace {

class TunnelQueue : public testing::Test {
protected:
    using Counts = std::map<std::string, size_t>;
    static constexpr agent::timing::QueueLimits limits = agent::timing::starting;

    // For so many tunnels, `peer_of` gives each one's peer as a number.
    template <typename PeerOf>
    Counts start(int count, PeerOf peer_of, bool own_ports = false) {
        ike::TunnelSection policy = Plan(1).policy();
        agent::TenantSettings settings;
        policy.tunnels.clear();
        for (int i = 0; i < count; ++i) {
            Plan plan(1);
            plan.rules.name = plan.settings.name = std::to_string(i);
            plan.rules.peer = plan.settings.peer = {uint64_t(0xc6120000 + peer_of(i)) << 32, 0, 4};
            if (own_ports) plan.settings.peer_port = 10000 + i;
            policy.tunnels.push_back(plan.rules);
            settings.tunnels.push_back(plan.settings);
        }
        Tenant().provision(ike_, policy);
        pair(ike_, esp_);
        agent_.configure(at(0ms), settings);
        return new_requests(agent_.attach(at(0ms), {}));
    }

    Counts advance_to(agent::Duration time) {
        std::vector<agent::Action> actions;
        while (agent_.deadline() <= at(time).steady)
            std::ranges::move(agent_.advance(at(time)), std::back_inserter(actions));
        return new_requests(actions);
    }

    Counts ask_the_first_for_a_cookie(agent::Duration time) {
        ike::Header header = present(ike::read_header(first_.message));
        header.flags = ike::Header::response_flag;
        const Buffer response = ike::PayloadWriter().notify(ike::NotifyType::cookie, Buffer(8)).message(header);
        return new_requests(agent_.receive(at(time), {first_.path, response}));
    }

private:
    static agent::Instant at(agent::Duration time) { return {agent::Time() + 1h + time, 0}; }

    // By peer.
    Counts new_requests(const std::vector<agent::Action>& actions) {
        Counts counts;
        for (const agent::Action& action : actions) {
            const auto* datagram = std::get_if<agent::Datagram>(&action);
            if (datagram == nullptr || !spis_.insert(Bytes(datagram->message).u64(0)).second) continue;
            if (spis_.size() == 1) first_ = *datagram;
            ++counts[host::to_text(datagram->path.remote)];
        }
        return counts;
    }

    host::IkeEnclave ike_{options()};
    Gateway esp_;
    agent::Agent agent_{ike_, {{Plan(1).address}, 1500}, 1};
    std::set<uint64_t> spis_;
    agent::Datagram first_;
};

TEST_F(TunnelQueue, APeerThatDoesNotAnswerHoldsUpNoOtherAndIsNotFlooded) {
    EXPECT_EQ(start(300, [](int i) { return i < 299 ? 2 : 3; }),
              (Counts{{"198.18.0.2", limits.for_a_peer}, {"198.18.0.3", 1}}));
    EXPECT_EQ(advance_to(limits.counts_for - 1ms), Counts());
    EXPECT_EQ(advance_to(limits.counts_for), (Counts{{"198.18.0.2", limits.for_a_cautious_peer}}));
}

TEST_F(TunnelQueue, PeersBehindOneAddressDoNotWaitForEachOther) {
    EXPECT_EQ(start(
                  100, [](int) { return 2; }, true),
              (Counts{{"198.18.0.2", 100}}));
}

TEST_F(TunnelQueue, SilentPeersSoonMakeRoomForOthers) {
    EXPECT_EQ(start(limits.at_once + 10, std::identity()).size(), limits.at_once);
    EXPECT_EQ(advance_to(limits.late_after - 1ms), Counts());
    EXPECT_EQ(advance_to(limits.late_after).size(), 10U);
}

TEST_F(TunnelQueue, WhileAnswersAreSlowNoMoreTunnelsStart) {
    EXPECT_EQ(start(limits.at_once + 10, std::identity()).size(), limits.at_once);
    EXPECT_EQ(ask_the_first_for_a_cookie(200ms), Counts());
    EXPECT_EQ(advance_to(399ms), Counts());
    EXPECT_EQ(advance_to(400ms).size(), 10U);
}

}  // namespace
}  // namespace egw::test
