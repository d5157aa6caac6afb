// Additional key exchanges (RFC 9242, RFC 9370) and PPKs (RFC 8784), with an honest host and a hostile one.
#include "machine/spelling.hh"
#include "network.hh"

namespace egw::test {
namespace {

using ike::Exchange;

constexpr const char* classical = "aes256gcm16-prfsha256-x25519";
constexpr const char* hybrid = "aes256gcm16-prfsha256-x25519-ke1_mlkem768";
constexpr const char* either = "aes256gcm16-prfsha256-x25519-ke1_mlkem768, aes256gcm16-prfsha256-x25519";

Plan hybrid_plan(int number) {
    return Plan(number).ike(hybrid).esp("aes256gcm16-x25519-ke1_mlkem768-noesn");
}

Plan with_ppk(int number, const std::string& ppk, const std::string& id = "first") {
    Plan plan = hybrid_plan(number);
    plan.ppk = ppk;
    plan.ppk_id = id;
    return plan;
}

std::string agreed(const End& end) {
    return end.tunnel().up() ? agent::to_text(end.tunnel().sessions().back().active()->suite) : "";
}

bool has(const std::string& text, const char* part) {
    return text.find(part) != std::string::npos;
}

// Delivers all before the first such message.
void run_until(Network& network, Exchange exchange, bool response) {
    while (network.flying.at(0).header().exchange != exchange || network.flying[0].header().response() != response)
        network.deliver();
}

TEST(PostQuantum, TheFirstCommonOfferWinsAndNoMethodServesTwice) {
    const char* two_kems = "aes256gcm16-prfsha256-x25519-ke1_mlkem768-ke1_mlkem1024-ke2_mlkem768-ke2_mlkem1024";
    const char* optional = "aes256gcm16-prfsha256-x25519-ke1_mlkem768-ke1_none";
    const std::tuple<const char*, const char*, const char*> cases[] = {
        {either, either, hybrid},
        {either, classical, classical},
        {classical, either, classical},
        {optional, classical, classical},
        {optional, either, hybrid},
        {hybrid, classical, ""},
        {classical, hybrid, ""},
        {two_kems, two_kems, "aes256gcm16-prfsha256-x25519-ke1_mlkem768-ke2_mlkem1024"},
        {"aes256gcm16-prfsha256-mlkem768", "aes256gcm16-prfsha256-mlkem768", "aes256gcm16-prfsha256-mlkem768"}};
    for (const auto& [first, second, expected] : cases) {
        Network network(Plan(1).ike(first), Plan(2).ike(second));
        network.begin();
        network.deliver_all();
        EXPECT_EQ(std::pair(agreed(network.one), agreed(network.two)),
                  std::pair(std::string(expected), std::string(expected)));
        if (agreed(network.one).empty()) continue;
        network.rekey(network.two, true);
        network.run_for(20s);
        EXPECT_TRUE(network.settled() && agreed(network.one) == expected && network.one.event_log().ike_rekeys == 1)
            << first;
    }
}

TEST(PostQuantum, AnyOneDatagramMayBeLost) {
    const char* both = "aes256-sha256-prfsha256-x25519-ke1_mlkem1024-ke2_mlkem768";
    Network network(hybrid_plan(1).ike(both), hybrid_plan(2).ike(both));
    for (size_t lost = 0, count = 1; lost < count; ++lost) {
        network.renew(lost);
        network.begin();
        for (count = 0; !network.flying.empty(); ++count) count == lost ? network.lose() : network.deliver();
        network.run_for(1s);
        ASSERT_TRUE(network.settled()) << lost;
    }
}

TEST(PostQuantum, AHostThatStripsTheOfferOfMlKemGetsNoTunnel) {
    Network network(Plan(1).ike(either), Plan(2).ike(either));
    network.begin();
    Buffer& request = network.flying.at(0).datagram.message;
    const Buffer notify = encode(uint16_t{0}, ike::NotifyType::intermediate_exchange_supported);
    std::ranges::search(request, notify).front() = 0;
    MutableBytes(request).set_u16(request.size() - 2, 40000);
    network.deliver_all();
    EXPECT_TRUE(has(network.two.log, "does not match") && !network.one.tunnel().up() && !network.two.tunnel().up())
        << network.two.log;
}

TEST(PostQuantum, AForgedRequestForAnotherGroupDoesNotCostMlKem) {
    Network network(
        Plan(1).ike("aes256gcm16-prfsha256-x25519-ke1_mlkem768, aes256gcm16-prfsha256-ecp256"),
        Plan(2).ike("aes256gcm16-prfsha256-x25519-ecp256-ke1_mlkem768, aes256gcm16-prfsha256-x25519-ecp256"));
    network.begin();
    ike::Header header = network.flying.at(0).header();
    header.flags = ike::Header::response_flag;
    const Buffer ecp256 = encode(uint16_t{19});
    const Buffer forged = ike::PayloadWriter().notify(ike::NotifyType::invalid_ke_payload, ecp256).message(header);
    network.deliver();
    network.flying.at(0).datagram.message = forged;
    network.run_for(5s);
    EXPECT_EQ(agreed(network.one), hybrid) << network.one.log;
}

TEST(PostQuantum, ALateFollowupFindsNoStateAndTheRekeyIsRepeated) {
    Network network(hybrid_plan(1), hybrid_plan(2));
    network.connect();
    network.rekey(network.one, false);
    run_until(network, Exchange::followup_ke, false);
    network.seconds_since_1970 += 21;
    network.deliver_all();
    EXPECT_EQ(network.two.event_log().child_rekeys, 0U);
    network.run_for(1min);
    EXPECT_TRUE(network.settled() && network.two.event_log().child_rekeys == 1);
}

TEST(PostQuantum, NoKeyComesBeforeTheLastFollowupAndNoneFromItsReplay) {
    Network network(hybrid_plan(1), hybrid_plan(2));
    network.connect();
    for (const bool ike_sa : {false, true}) {
        const auto made = [&](const End& end) {
            return ike_sa ? end.event_log().ike_rekeys : end.event_log().child_rekeys;
        };
        network.history.clear();
        network.rekey(network.one, ike_sa);
        run_until(network, Exchange::followup_ke, false);
        EXPECT_EQ(std::tuple(made(network.one), made(network.two), network.two.esp->report().size()),
                  std::tuple(0U, 0U, 2U));
        run_until(network, Exchange::informational, false);
        for (const InFlight& again : std::vector(network.history)) network.flying.push_back(again);
        network.run_for(20s);
        EXPECT_TRUE(network.settled() && made(network.one) == 1 && made(network.two) == 1);
    }
}

TEST(PostQuantum, APolicyThatComesBeforeTheFollowupStillDecides) {
    for (const bool at_initiator : {false, true}) {
        Network network(hybrid_plan(1), hybrid_plan(2));
        network.connect();
        network.rekey(network.one, false);
        run_until(network, Exchange::followup_ke, false);
        End& end = at_initiator ? network.one : network.two;
        end.plan.esp("chacha20poly1305-noesn");
        network.update(end);
        network.deliver_all();
        EXPECT_EQ(end.event_log().child_rekeys, 0U);
        EXPECT_FALSE(network.carries());
    }
}

TEST(PostQuantum, APeerWithoutMlKemIsNotOfferedItInARekey) {
    const char* esp = "aes256gcm16-x25519-ke1_mlkem768-noesn, aes256gcm16-x25519-noesn";
    Network network(Plan(1).ike(either).esp(esp), Plan(2).esp(esp));
    network.connect();
    network.one.agent->log_messages(true);
    for (const bool ike_sa : {false, true}) {
        network.rekey(network.one, ike_sa);
        network.deliver_all();
    }
    EXPECT_TRUE(has(network.one.log, "CREATE_CHILD_SA response") && !has(network.one.log, "ke1_"))
        << network.one.log;
}

TEST(PostQuantum, BothEndsNeedTheSamePpkUnderTheSameName) {
    const std::string ppk = "thirty-two bytes that both know..";
    const std::tuple<Plan, Plan, const char*> cases[] = {
        {with_ppk(1, ppk), with_ppk(2, ppk), "connected to"},
        {with_ppk(1, ppk), with_ppk(2, ppk + "!"), "does not match"},
        {with_ppk(1, ppk), with_ppk(2, ppk, "second"), "pre-shared key \"first\", which is not"},
        {with_ppk(1, ppk), hybrid_plan(2), "does not use a post-quantum"},
        {hybrid_plan(1), with_ppk(2, ppk), "does not use a post-quantum"}};
    for (const auto& [first, second, said] : cases) {
        Network network(first, second);
        network.begin();
        network.deliver_all();
        EXPECT_TRUE(has(network.one.log + network.two.log, said)) << network.one.log << network.two.log;
        EXPECT_EQ(network.carries(), has(said, "connected"));
    }
}

TEST(PostQuantum, ANewPpkOrARequirementOfMlKemEndsTheSas) {
    Network changed(with_ppk(1, "a key"), with_ppk(2, "a key"));
    changed.connect();
    changed.one.tenant.ppk = "another";
    changed.update(changed.one);
    EXPECT_TRUE(changed.one.esp->report().empty());

    Network required(Plan(1).ike(either), Plan(2));
    required.connect();
    required.one.plan.ike(hybrid);
    required.update(required.one);
    EXPECT_TRUE(required.one.esp->report().empty());
}

TEST(PostQuantum, ATraceShowsNoValueAndNoSelectorOfAProtectedTunnel) {
    for (const Action action : {Action::terminate, Action::relay}) {
        Plan plan = with_ppk(1, "a key");
        Network network(action == Action::relay ? plan.protect(action) : plan, with_ppk(2, "a key"));
        network.connect();
        network.rekey(network.two, false);
        const agent::Session& session = network.one.tunnel().sessions().front();
        ike::Call call{ike::Intent::receive, session.active()->spi, network.flying.at(0).datagram.message,
                       session.path(), 1500};
        call.wrapped_key = session.active()->wrapped_key;
        call.trace = true;
        const std::vector<ike::TracedMessage> trace = network.one.ike->call(call).trace;
        ASSERT_EQ(trace.size(), 2U);
        for (const ike::TracedMessage& message : trace) {
            for (const auto& [type, size, shown] : message.payloads) {
                const bool selectors =
                    type == ike::PayloadType::initiator_selectors || type == ike::PayloadType::responder_selectors;
                const bool whole = type == ike::PayloadType::sa || (selectors && action == Action::terminate);
                EXPECT_EQ(shown.size(), whole ? size : selectors || type == ike::PayloadType::nonce ? 0 : 4);
            }
        }
    }
}

}  // namespace
}  // namespace egw::test
