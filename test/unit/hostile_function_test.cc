// A function's enclave under trust rules 2, 3 and 7: any pointer, and any use of an upgrade's messages.
#include <intel-ipsec-mb.h>

#include "ike/tenant.hh"
#include "wire/function_ecalls.hh"

namespace egw::test {
namespace {

using function::BatchRequest;
using function::PacketVerdict;
using function::Reason;

// A switch, which is quick to start and shows what it has learned.
struct Switch {
    Switch() { call("function_start", encode(function::Setup{"switch", 64, 3, imb_get_feature_flags()})); }

    Buffer call(const char* name, Bytes message) { return located.enclave->exchange(name, message); }
    Buffer export_state(Bytes message = {}) { return call("function_export_state", message); }
    Buffer import_state(Bytes message) { return call("function_import_state", message); }
    Status process(void* batch_request) {
        return located.enclave->call(located.enclave->find<decltype(function_process)>("function_process"),
                                     batch_request);
    }

    void load(const Tenant& tenant, uint64_t version = 1) {
        const Buffer body = join(Digest{}, encode(uint64_t{1} << 40, true, true, uint32_t{0}));
        const Buffer manifest =
            encode(Manifest{chains_format, version, 0, "switch one", {}, {}, crypto::sha256(body)},
                   std::vector{measurement_of("function")});
        const function::RuleSet rules{
            tenant.claimed_key, {manifest, tenant.sign(manifest_label, manifest)}, false, body};
        call("function_load",
             join(encode(false), text_bytes(function::rule_set_label), encode(function::rule_set_format, rules)));
    }

    // The output for a frame between two stations; none if the enclave does not serve.
    std::optional<int> send(uint16_t input, uint8_t from, uint8_t to) {
        Packet frame{2, 0, 0, 0, 0, to, 2, 0, 0, 0, 0, from, 0x88, 0xb5};
        const Slot slot{frame.data(), 14, 14};
        PacketVerdict verdict{};
        BatchRequest batch_request{1000, &slot, &verdict, nullptr, 0, 1, input};
        return process(&batch_request) == Status::ok ? std::optional<int>(verdict.output) : std::nullopt;
    }

    Located located{"function"};
};

class HostileFunction : public testing::Test {
protected:
    void SetUp() override {
        old.load(tenant);
        ASSERT_EQ(old.send(2, 7, 8), function::flooded);
    }

    // Gives all that the old one said, and leaves the last of that undelivered.
    std::vector<Buffer> move(Switch& to, size_t most = 100) {
        std::vector<Buffer> said{old.export_state()};
        while (said.size() < most &&
               status_of([&] { old.call("function_query", encode(function::Query())); }) == Status::ok)
            said.push_back(old.export_state(reply = to.import_state(said.back())));
        return said;
    }

    Tenant tenant;
    Switch old;
    Buffer reply;  // the new one's last
};

TEST_F(HostileFunction, EveryPointerAndCountIsChecked) {
    Packet frame(64, 2);
    Slot slot{frame.data(), 64, 64};
    PacketVerdict verdict{};
    const BatchRequest good{0, &slot, &verdict, nullptr, 0, 1, 0};
    for (void* bad : old.located.bad_pointers()) {
        BatchRequest requests[] = {good, good, good, good};
        requests[0].slots = static_cast<Slot*>(bad);
        requests[1].verdicts_out = static_cast<PacketVerdict*>(bad);
        requests[2].count = limits::batch + 1;
        requests[3].input = limits::function_ports;
        for (BatchRequest& batch_request : requests) EXPECT_EQ(old.process(&batch_request), Status::bad_argument);
        EXPECT_EQ(old.process(bad), Status::bad_argument);
        for (const Slot& hostile :
             {Slot{static_cast<uint8_t*>(bad), 64, 64}, Slot{frame.data(), 65, 64}, Slot{frame.data(), 0, 64}}) {
            BatchRequest batch_request = good;
            slot = hostile;
            ASSERT_EQ(old.process(&batch_request), Status::ok);
            EXPECT_EQ(verdict.reason, Reason::bad_buffer);
        }
    }
}

TEST_F(HostileFunction, AKeyLogIsTakenOnlyByAnIdsAndOnlyFromTheHostsMemory) {
    const std::string line = "CLIENT_RANDOM " + std::string(64, '0') + " " + std::string(96, '1') + "\n";
    EXPECT_EQ(status_of([&] { old.call("function_add_keys", text_bytes(line)); }), Status::wrong_role);

    const Located ids("function");
    const auto add_keys = [&](const void* message, size_t size, void* reply_out) {
        return ids.enclave->call(ids.enclave->find<decltype(function_add_keys)>("function_add_keys"),
                                 const_cast<void*>(message), size, reply_out);
    };
    Buffer answer(limits::call_size, 0xa5);
    EXPECT_EQ(add_keys(line.data(), line.size(), answer.data()), Status::wrong_state);
    ids.enclave->exchange("function_start", encode(function::Setup{"ids", 64, 1, imb_get_feature_flags()}));
    for (void* bad : ids.bad_pointers()) {
        EXPECT_EQ(add_keys(bad, line.size(), answer.data()), Status::bad_argument);
        EXPECT_EQ(add_keys(line.data(), line.size(), bad), Status::bad_argument);
    }
    EXPECT_EQ(add_keys(line.data(), limits::call_size + 1, answer.data()), Status::bad_argument);
    EXPECT_EQ(add_keys(line.data(), line.size() - 2, answer.data()), Status::bad_message);
    EXPECT_EQ(answer, Buffer(limits::call_size, 0xa5));

    // Nor does the answer say whether the enclave has met that connection before.
    for (int time = 0; time < 2; ++time)
        EXPECT_EQ(ids.enclave->exchange("function_add_keys", text_bytes(line)), Buffer());
}

TEST_F(HostileFunction, StateMovesOnceAndOnlyOneEnclaveEverServesWithIt) {
    Switch next;
    const std::vector<Buffer> said = move(next);
    EXPECT_EQ(old.send(0, 8, 7), std::nullopt);
    EXPECT_EQ(next.send(0, 8, 7), std::nullopt);
    EXPECT_EQ(status_of([&] { old.export_state(); }), Status::retired);
    next.import_state(said.back());
    EXPECT_EQ(next.send(0, 8, 7), 2);

    Switch clone;
    clone.import_state(said[0]);
    for (size_t i = 1; i < said.size(); ++i) EXPECT_NE(status_of([&] { clone.import_state(said[i]); }), Status::ok);
    for (const Buffer& message : said) EXPECT_NE(status_of([&] { next.import_state(message); }), Status::ok);
    EXPECT_EQ(clone.send(0, 8, 7), function::flooded);
    EXPECT_EQ(next.send(0, 8, 7), 2);
}

TEST_F(HostileFunction, AMoveThatIsBrokenOffAtAnyStepLeavesOnlyTheOldOneServing) {
    constexpr size_t before_go = 5;  // hello, proof, two parts, `complete`
    for (size_t steps = 2; steps <= before_go; ++steps) {
        Switch next;
        reply = next.import_state(move(next, steps).back());
        EXPECT_EQ(old.send(0, 8, 7), 2);
        EXPECT_EQ(status_of([&] { old.export_state(reply); }), Status::move_overtaken);
        EXPECT_EQ(next.send(0, 8, 7), std::nullopt);
    }
}

TEST_F(HostileFunction, NoPartOfTheStateCanBeLeftOut) {
    Switch next;
    move(next, 3);
    EXPECT_EQ(status_of([&] { old.export_state(reply); }), Status::bad_record);
}

TEST_F(HostileFunction, StateGoesOnlyToAFreshEnclave) {
    Switch used;
    used.send(1, 7, 8);
    EXPECT_EQ(status_of([&] { move(used); }), Status::has_policy);
    EXPECT_EQ(old.send(0, 8, 7), 2);
}

}  // namespace
}  // namespace egw::test
