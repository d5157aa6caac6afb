// The agent's machine for chains, with real enclaves behind a router that is played here.
#include "machine/chains.hh"

#include "end.hh"
#include "host/function_enclave.hh"

namespace egw::test {
namespace {

class ChainMachine : public testing::Test {
protected:
    ChainMachine() {
        const FunctionRules firewall{"fw", "firewall fw", 16, {host::parse_address("127.1.0.1"), 1, 7}, {}, secret};
        end.tenant.chains = ChainSection{{firewall}, {{0, {0}}}};
        end.tenant.manifest.format = chains_format;
        ++end.tenant.manifest.serial;
        end.lose_agent();
        settings.tunnels[0].chain = {"fw"};
        settings.functions = {{"fw", {"stage"}}};
        restart_stage();
        std::vector<agent::InstalledChild> installed;
        chains.attach(*end.ike, settings, installed);
    }

    void restart_stage() {
        stage = std::make_unique<host::FunctionEnclave>(options(), function::Setup{"firewall", 16});
    }

    agent::RouterReply serve(const agent::ListStages& /*request*/) const {
        return {{{"stage", stage->load_number()}}};
    }
    agent::RouterReply serve(const agent::StageMessage& request) const {
        return {{}, stage->process_channel_message(request.message)};
    }
    agent::RouterReply serve(const agent::SaActions& actions) {
        for (const auto& action : actions)
            end.perform({std::visit([](auto one) { return agent::Action(one); }, action)});
        return {};
    }

    // Runs a round a second later, and refuses the request with that number, from 1. Returns how many there were.
    size_t run_round(size_t refused = 0) {
        size_t count = 0;
        for (now += 1s; const agent::RouterRequest* request = chains.next(now);) {
            if (++count == refused) {
                chains.on_refusal("no");
            } else {
                chains.on_reply(std::visit([&](const auto& one) { return serve(one); }, *request));
            }
        }
        return count;
    }

    bool up() const { return chains.all().at("tunnel").up(); }

    std::set<uint32_t> installed() {
        std::set<uint32_t> spis;
        for (const agent::InstalledChild& child : end.installed_children()) spis.insert(child.spi);
        return spis;
    }

    const Buffer secret = Buffer(32, 1);
    End end{Plan(1).protect(Action::relay)};
    agent::TenantSettings settings = end.plan.tenant_settings();
    std::unique_ptr<host::FunctionEnclave> stage;
    agent::Chains chains;
    agent::Time now = agent::Time() + 1h;
};

TEST_F(ChainMachine, AChainThatIsUpCostsOneRequestASecond) {
    run_round();
    EXPECT_TRUE(up());
    EXPECT_EQ(installed().size(), 2);
    EXPECT_EQ(chains.next(now + 999ms), nullptr);
    EXPECT_EQ(run_round(), 1);
}

TEST_F(ChainMachine, AStageThatRestartsGetsNewSasAndTheOldOnesReceiveForASecond) {
    run_round();
    const std::set<uint32_t> before = installed();
    restart_stage();
    run_round();
    EXPECT_EQ(installed().size(), 4);
    run_round();
    EXPECT_EQ(installed().size(), 2);
    for (const uint32_t spi : before) EXPECT_FALSE(installed().contains(spi));
}

TEST_F(ChainMachine, AfterARefusalAtAnyStepItComesUpAgainAndLeavesNoSaBehind) {
    const size_t steps = run_round();
    for (size_t refused = 2; refused <= steps; ++refused) {
        restart_stage();
        run_round(refused);
        EXPECT_FALSE(up()) << refused;
        EXPECT_EQ(chains.take_messages().at(0).text, "tunnel: its chain is broken: no");
        run_round();
        run_round();
        EXPECT_TRUE(up()) << refused;
        EXPECT_EQ(chains.take_messages().at(0).text, "tunnel: its chain is whole again");
        EXPECT_EQ(installed().size(), 2) << refused;
    }
}

}  // namespace
}  // namespace egw::test
