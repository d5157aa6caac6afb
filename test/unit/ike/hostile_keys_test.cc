// Trust rules 1, 2 and 9, against a host that has no agent and calls EnclaveIKE as it pleases.
// test/interop/test_hostile_host.py adds a host that runs a key exchange of its own, and one that reads memory.
#include <random>
#include <thread>

#include "end.hh"
#include "wire/ike/limits.hh"

namespace egw::test {
namespace {

using ike::Intent;
using ike::ReceiveResult;
using ike::Reply;

// One IKE SA, driven by hand.
struct Hand {
    explicit Hand(End& its) : end(its) {}

    Reply call(Intent intent, Bytes data = {}) {
        ike::Call call;
        call.intent = intent;
        call.sa = sa;
        call.data = data;
        call.path = {end.plan.address, end.plan.rules.peer, 500, 500};
        call.mtu = 1500;
        call.wrapped_key = wrapped_key;
        call.child = child;
        call.local = local;
        call.remote = remote;
        Reply reply = end.ike->call(call);
        sa = reply.sa;
        if (reply.new_sa && reply.new_sa->sa == sa) wrapped_key = reply.new_sa->wrapped_key;
        if (reply.new_child) child = reply.new_child->child;
        return reply;
    }
    Reply start() { return call(Intent::start, text_bytes(end.plan.rules.name)); }
    Reply take(const Reply& theirs) { return call(Intent::receive, theirs.messages.at(0)); }

    End& end;
    uint64_t sa = 0;
    Buffer wrapped_key;
    uint32_t child = 0;
    Selectors local;
    Selectors remote;
};

bool yields_nothing(const Reply& reply) {
    return !reply.new_sa && !reply.new_child && reply.messages.empty();
}

struct HostileKeys : testing::Test {
    // The four messages, the last two of which each come with a Child SA.
    std::array<Reply, 5> connect() {
        std::array<Reply, 5> steps{one.start()};
        for (size_t i = 1; i < steps.size(); ++i) steps[i] = (i % 2 == 1 ? two : one).take(steps[i - 1]);
        EXPECT_TRUE(steps[3].new_child && steps[4].new_child);
        return steps;
    }

    End first{Plan(1)};
    End second{Plan(2)};
    Hand one{first};
    Hand two{second};
};

// Rule 1.

TEST_F(HostileKeys, AuthForTheEnclavesKeyShareDoesNotServeForAnother) {
    // The host stands between the two. It shows the responder another key share, with all else as it was.
    Reply request = one.start();
    Hand accomplice(first);
    Reply other = accomplice.start();
    MutableBytes(other.messages[0]).set_u64(0, one.sa);
    const Reply auth = one.take(two.take(other));
    EXPECT_TRUE(yields_nothing(two.take(auth)));

    // With the real share but one changed byte of the message, the keys agree and the AUTH does not.
    Hand again(first);
    Hand responder(second);
    request = again.start();
    request.messages[0].back() ^= 2;
    const Reply refusal = responder.take(again.take(responder.take(request)));
    EXPECT_EQ(present(refusal.failure).fault, ike::Fault::wrong_shared_key);
    EXPECT_FALSE(refusal.new_child || refusal.new_sa || again.take(refusal).new_child);
}

TEST_F(HostileKeys, NoIntentGetsAChildSaOrAMessageBeforeThePeersAuth) {
    const auto all_refused = [](Hand& hand) {
        for (const Intent intent : {Intent::create_child, Intent::rekey_child, Intent::delete_child, Intent::rekey,
                                    Intent::close, Intent::probe})
            EXPECT_EQ(status_of([&] { hand.call(intent); }), Status::wrong_state);
    };
    const Reply request = one.start();
    all_refused(one);
    one.take(two.take(request));
    for (Hand* hand : {&one, &two}) {
        all_refused(*hand);
        EXPECT_EQ(status_of([&] { hand->call(Intent::retry); }), Status::wrong_state);
    }
}

TEST_F(HostileKeys, ItsOwnMessagesReflectedYieldNothing) {
    const Reply request = one.start();
    EXPECT_TRUE(yields_nothing(Hand(first).take(request)));
    Reply as_response = request;
    as_response.messages[0][19] = ike::Header::response_flag;
    as_response.messages[0][15] = 1;
    EXPECT_TRUE(yields_nothing(one.take(as_response)));

    // Nor do two instances with one tenant's credentials take each other for the peer.
    End twin{Plan(1)};
    Hand mirror(twin);
    const Reply auth = one.take(mirror.take(request));
    EXPECT_EQ(present(mirror.take(auth).failure).fault, ike::Fault::unknown_identity);

    one.sa = 0;
    connect();
    Reply rekey = one.call(Intent::rekey_child);
    for (const uint8_t flags : {0x08, 0x00, 0x20, 0x28}) {
        rekey.messages[0][19] = flags;
        EXPECT_EQ(one.take(rekey).receive_result, ReceiveResult::ignored);
    }
}

TEST_F(HostileKeys, TheHostCannotAskForMoreThanThePolicyAllows) {
    End lavish{Plan(2).subnets("0.0.0.0/0", "0.0.0.0/0")};
    Hand peer(lavish);
    one.take(peer.take(one.take(peer.take(one.start()))));
    one.local = one.remote = host::parse_selectors("0.0.0.0/0");
    const ike::NewChild child = present(one.take(peer.take(one.call(Intent::create_child))).new_child);
    EXPECT_EQ(host::to_text(child.local) + " " + host::to_text(child.remote), "10.1.0.0/16 10.2.0.0/16");
    one.remote = host::parse_selectors("10.3.0.0/16");
    EXPECT_EQ(status_of([&] { one.call(Intent::create_child); }), Status::bad_argument);

    ike::Call weaker;
    weaker.intent = Intent::rekey;
    weaker.sa = one.sa;
    weaker.group = 14;
    const Reply reply = first.ike->call(weaker);
    EXPECT_TRUE(yields_nothing(reply));
    EXPECT_EQ(present(reply.failure).fault, ike::Fault::group_not_allowed);
}

// Rule 2.

TEST_F(HostileKeys, NoMessageDerivesKeysTwice) {
    std::vector<Reply> sent;
    std::ranges::copy_n(connect().begin(), 4, std::back_inserter(sent));
    for (const Intent intent : {Intent::rekey_child, Intent::rekey}) {
        sent.push_back(one.call(intent));
        sent.push_back(two.take(sent.back()));
        const Reply last = one.take(sent.back());
        ASSERT_TRUE(last.new_child || last.new_sa);
        for (const Reply& again : sent) {
            EXPECT_TRUE(yields_nothing(one.take(again)));
            EXPECT_TRUE(yields_nothing(two.take(again)));
        }
    }

    // A replayed IKE_SA_INIT gets a new nonce and key share, under which the old IKE_AUTH is worth nothing.
    Hand replayed(second);
    EXPECT_NE(replayed.take(sent[0]).messages, sent[1].messages);
    MutableBytes(sent[2].messages[0]).set_u64(8, replayed.sa);
    EXPECT_EQ(replayed.take(sent[2]).receive_result, ReceiveResult::ignored);
}

TEST_F(HostileKeys, TwoThreadsWithOneMessageGetOneChildSa) {
    connect();
    for (int round = 0; round < 20; ++round) {
        const Reply response = two.take(one.call(Intent::create_child));
        ike::Call call;
        call.sa = one.sa;
        call.data = response.messages.at(0);
        call.wrapped_key = one.wrapped_key;
        Buffer message = encode(call);
        std::atomic<int> children = 0;
        const auto race = [&] {
            const host::Enclave& enclave = first.ike->enclave();
            Buffer reply(limits::call_size);
            ASSERT_EQ(enclave.call(enclave.find<decltype(ike_call)>("ike_call"), message.data(), message.size(),
                                   reply.data()),
                      Status::ok);
            children += decode<Reply>(Reader(reply).get<Bytes>()).new_child ? 1 : 0;
        };
        std::thread other(race);
        race();
        other.join();
        EXPECT_EQ(children, 1);
    }
}

TEST_F(HostileKeys, ADeliveryOpensOnceAndInOneEnclave) {
    const ike::NewChild child = present(connect()[4].new_child);
    const auto open_in = [&](Gateway& esp, const Buffer& record) {
        return status_of([&] { esp.process_channel_message(record); });
    };
    Buffer changed = child.delivery;
    changed[changed.size() / 2] ^= 1;
    EXPECT_EQ(open_in(*first.esp, changed), Status::bad_record);
    EXPECT_EQ(open_in(*second.esp, child.delivery), Status::bad_record);

    // Another EnclaveESP of the same tenant and gateway would be a second sender.
    Gateway another;
    pair(*first.ike, another);
    EXPECT_EQ(open_in(another, child.delivery), Status::bad_record);

    ASSERT_EQ(open_in(*first.esp, child.delivery), Status::ok);
    ASSERT_EQ(first.esp->control_sa({child.child, SaCommandType::remove, 0, {}}), Status::ok);
    EXPECT_EQ(open_in(*first.esp, child.delivery), Status::bad_record);
    pair(*first.ike, *first.esp);
    EXPECT_EQ(open_in(*first.esp, child.delivery), Status::bad_record);
    EXPECT_TRUE(first.esp->report().empty());
}

TEST_F(HostileKeys, APeerThatNeverDeletesWhatItRekeysIsStopped) {
    connect();
    for (long count = 1; count < limits::generations; ++count) {
        const Reply response = two.take(one.call(Intent::rekey));
        for (const auto& [hand, made] : {std::pair(&one, one.take(response).new_sa), {&two, response.new_sa}}) {
            hand->sa = present(made).sa;
            hand->wrapped_key = present(made).wrapped_key;
        }
    }
    EXPECT_EQ(present(two.take(one.call(Intent::rekey)).failure).notify, ike::NotifyType::temporary_failure);
}

// Rule 9.

TEST_F(HostileKeys, AStaleOrForeignWrappedKeyIsRefusedAndSpendsNoMessage) {
    connect();
    const Buffer stale = two.wrapped_key;
    const Reply response = two.take(one.call(Intent::rekey));
    const ike::NewSa successor = present(one.take(response).new_sa);
    one.sa = successor.sa;
    one.wrapped_key = successor.wrapped_key;
    two.sa = present(response.new_sa).sa;
    const Buffer right = present(response.new_sa).wrapped_key;
    Buffer damaged = right;
    damaged[0] ^= 1;

    const Reply request = one.call(Intent::rekey_child);
    for (const Buffer& wrong : {stale, successor.wrapped_key, damaged, Buffer()}) {
        two.wrapped_key = wrong;
        EXPECT_EQ(status_of([&] { two.take(request); }), Status::bad_wrapped_key);
    }
    two.wrapped_key = right;
    EXPECT_TRUE(one.take(two.take(request)).new_child);
}

TEST_F(HostileKeys, ASealedKeyIsOfNoUseToAnotherInstanceWithTheSameHistory) {
    connect();
    End twin{Plan(2)};
    Hand initiator(first);
    Hand responder(twin);
    initiator.take(responder.take(initiator.take(responder.take(initiator.start()))));
    responder.wrapped_key = two.wrapped_key;
    EXPECT_EQ(status_of([&] { responder.take(initiator.call(Intent::rekey_child)); }), Status::bad_wrapped_key);
}

TEST_F(HostileKeys, CallsInAnyOrderWithAnyMessageHarmNothing) {
    std::minstd_rand random(7);
    std::vector<Buffer> messages{copy_of(text_bytes(first.plan.rules.name))};
    std::vector<Hand> hands;
    size_t children = 0;
    for (int step = 0; step < 6000; ++step) {
        if (step % 40 == 0) {
            one.sa = two.sa = 0;
            connect();
            hands.clear();
            for (const Hand& hand : {one, two, Hand(first), Hand(second)}) hands.push_back(hand);
        }
        Hand& hand = hands[random() % 8 % hands.size() % (random() % 4 == 0 ? 4 : 2)];
        const auto intent = random() % 3 != 0 ? Intent::receive : static_cast<Intent>(random() % 12);
        Buffer data = messages[messages.size() - 1 - random() % std::min<size_t>(messages.size(), 3)];
        if (random() % 10 == 0) data[random() % data.size()] = random();
        const Status status = status_of([&] {
            const Reply reply = hand.call(intent, intent == Intent::start ? messages[0] : data);
            std::ranges::copy(reply.messages, std::back_inserter(messages));
            children += reply.new_child ? 1 : 0;
        });
        ASSERT_NE(status, Status::enclave_failed);
        ASSERT_NE(status, Status::crypto_failed);
    }
    EXPECT_GT(children, 20);
}

}  // namespace
}  // namespace egw::test
