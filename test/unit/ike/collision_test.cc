// Exchanges that cross (RFC 7296 2.8 and 2.25), in every order and with any one message lost.
#include <random>

#include "network.hh"

namespace egw::test {
namespace {

// Walks a tree of choices, one path for each run. Nonces are random, so a path's length may vary between runs.
class Choices {
public:
    size_t pick(size_t count) {
        if (depth_ == path_.size()) path_.emplace_back(0, count);
        path_[depth_].second = count;
        return std::min(path_[depth_++].first, count - 1);
    }
    bool next() {
        path_.resize(std::exchange(depth_, 0));
        while (!path_.empty() && ++path_.back().first >= path_.back().second) path_.pop_back();
        return !path_.empty();
    }

private:
    std::vector<std::pair<size_t, size_t>> path_;
    size_t depth_ = 0;
};

Plan quiet(int number) {
    Plan plan(number);
    plan.settings.liveness = 0s;
    return plan;
}

// `check` runs after every step. After a loss, the timers run once nothing else is on its way.
template <typename Begin, typename Check>
size_t in_every_order(Network& network, Begin begin, Check check) {
    Choices choices;
    size_t runs = 0;
    do {
        network.renew(runs++);
        begin();
        bool lost = false;
        bool waited = false;
        while (!network.flying.empty() || (lost && !std::exchange(waited, true))) {
            if (network.flying.empty()) {
                network.tick(network.clock + 500ms);
            } else {
                const size_t count = network.flying.size();
                const size_t choice = choices.pick(lost ? count : 2 * count);
                lost = lost || choice >= count;
                choice < count ? network.deliver(choice) : network.lose(choice - count);
            }
            check();
        }
        network.run_for(2min);
        EXPECT_TRUE(network.settled());
    } while (!testing::Test::HasFailure() && choices.next());
    return runs;
}

// With a second curve for ML-KEM, no message is in fragments, which would multiply the orders.
Plan with_additional_exchange(Plan plan) {
    return plan.ike("aes256gcm16-prfsha256-x25519-ke1_ecp256").esp("aes256gcm16-x25519-ke1_ecp256-noesn");
}

void rekey_in_every_order(bool one_ike, bool two_ike, Plan one = quiet(1), Plan two = quiet(2)) {
    Network network(std::move(one), std::move(two));
    const auto begin = [&] {
        network.connect();
        network.rekey(network.one, one_ike);
        network.rekey(network.two, two_ike);
    };
    const auto loses_no_packet = [&] {
        EXPECT_TRUE(network.carries()) << network.one.log << "--\n" << network.two.log;
        EXPECT_EQ(network.one.event_log().connections, 1);
    };
    EXPECT_GT(in_every_order(network, begin, loses_no_packet), 10);
    EXPECT_GT(one_ike ? network.one.event_log().ike_rekeys : network.one.event_log().child_rekeys, 0);
    EXPECT_GT(two_ike ? network.two.event_log().ike_rekeys : network.two.event_log().child_rekeys, 0);
}

TEST(Collision, BothRekeyTheChildSa) {
    rekey_in_every_order(false, false);
}

TEST(Collision, BothRekeyTheIkeSa) {
    rekey_in_every_order(true, true);
}

TEST(Collision, OneRekeysTheIkeSaAndTheOtherAChildSa) {
    rekey_in_every_order(true, false);
}

TEST(Collision, BothRekeyTheChildSaWithAFollowup) {
    rekey_in_every_order(false, false, with_additional_exchange(quiet(1)), with_additional_exchange(quiet(2)));
}

TEST(Collision, BothRekeyTheIkeSaWithAFollowup) {
    rekey_in_every_order(true, true, with_additional_exchange(quiet(1)), with_additional_exchange(quiet(2)));
}

TEST(Collision, OneRekeysTheIkeSaAndTheOtherAChildSaWithFollowups) {
    rekey_in_every_order(true, false, with_additional_exchange(quiet(1)), with_additional_exchange(quiet(2)));
}

// Each end's own order decides when it responds.
TEST(Collision, BothRekeyAndOnlyOneHasAFollowup) {
    Plan one = quiet(1).ike("aes256gcm16-prfsha256-x25519-ke1_ecp256, aes256gcm16-prfsha256-x25519");
    Plan two = quiet(2).ike("aes256gcm16-prfsha256-x25519, aes256gcm16-prfsha256-x25519-ke1_ecp256");
    one.start(agent::Start::respond).esp("aes256gcm16-x25519-ke1_ecp256-noesn, aes256gcm16-x25519-noesn");
    two.start(agent::Start::always).esp("aes256gcm16-x25519-noesn, aes256gcm16-x25519-ke1_ecp256-noesn");
    for (const bool ike_sa : {false, true}) rekey_in_every_order(ike_sa, ike_sa, one, two);
}

// An end that is the first to have an SA sends on it at once, and its response may still be on its way. From
// when packets pass, they go on passing.
TEST(Collision, BothInitiateAndOnceTheyCarryPacketsTheyNeverStop) {
    Plan eager(2);
    Network network(Plan(1), eager.start(agent::Start::always));
    bool passed[2] = {};
    const auto begin = [&] {
        passed[0] = passed[1] = false;
        network.begin();
    };
    const auto check = [&] {
        for (const bool second : {false, true}) {
            const bool passes = network.send(second ? network.two : network.one) == Verdict::ok;
            EXPECT_GE(passes, std::exchange(passed[second], passes)) << network.one.log << "--\n"
                                                                     << network.two.log;
        }
    };
    EXPECT_GT(in_every_order(network, begin, check), 50);
}

TEST(Collision, EitherRekeysTheIkeSaAndThenEitherAChildSaWithNoRetransmission) {
    Network network;
    network.connect();
    for (End* first : {&network.one, &network.two, &network.two, &network.one}) {
        for (End* second : {&network.one, &network.two}) {
            network.rekey(*first, true);
            network.deliver_all();
            network.rekey(*second, false);
            network.run_for(20s);
            ASSERT_TRUE(network.settled());
        }
    }
    for (const End* end : {&network.one, &network.two}) {
        EXPECT_EQ(end->event_log().ike_rekeys, 8);
        EXPECT_EQ(end->event_log().child_rekeys, 8);
        EXPECT_EQ(end->event_log().retransmissions, 0);
    }
}

// Rekeys of every kind every few seconds, while datagrams are lost, repeated, held back and reordered.
void converge_on_a_bad_network(const char* ike, const char* esp, uint32_t runs) {
    const auto restless = [&](int number) {
        Plan plan(number);
        plan.start(agent::Start::always).ike(ike).esp(esp);
        plan.settings.ike_lifetime = 7s;
        plan.settings.esp_lifetime = 3s;
        return plan;
    };
    Network network(restless(1), restless(2));
    for (uint32_t seed = 0; seed < runs && !testing::Test::HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        std::minstd_rand random(seed + 1);
        network.renew(seed);
        network.begin();
        for (int step = 0; step < 400; ++step) {
            const unsigned dice = random() % 100;
            if (network.flying.empty() || dice < 15) {
                network.tick();
            } else if (dice < 22) {
                network.flying.push_back(network.history[random() % network.history.size()]);
            } else {
                const size_t index = random() % network.flying.size();
                dice < 40 ? network.lose(index) : network.deliver(index);
            }
        }
        network.run_for(100s);
        for (const End* end : {&network.one, &network.two}) {
            EXPECT_EQ(end->tunnel().sessions().size(), 1) << end->log;
            EXPECT_EQ(end->children().size(), 1) << end->log;
        }
        EXPECT_TRUE(network.carries());
    }
}

TEST(Collision, TwoEndsConvergeOnABadNetwork) {
    converge_on_a_bad_network("aes256gcm16-prfsha256-x25519", "aes128-sha256-x25519-esn", 20);
}

TEST(Collision, SoTheyDoWithMlKemInFragments) {
    converge_on_a_bad_network("aes256gcm16-prfsha256-x25519-ke1_mlkem768-ke2_mlkem1024",
                              "aes128-sha256-x25519-ke1_mlkem1024-esn", 4);
}

}  // namespace
}  // namespace egw::test
