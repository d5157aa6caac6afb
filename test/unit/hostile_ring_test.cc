// Trust rule 7 for the exitless ring: the host writes all of it, at any time.
#include <intel-ipsec-mb.h>

#include <random>
#include <set>
#include <thread>

#include "host.hh"

namespace egw::test {
namespace {

class HostileRing : public testing::Test {
protected:
    void start() {
        uint32_t word = 0;
        ASSERT_EQ(enclave.call(enclave.find<decltype(esp_start)>("esp_start"), imb_get_feature_flags(), 2, &word),
                  Status::ok);
        const host::ManualSa sas[] = {sending(0x100, 1), receiving(0x100, 1)};
        const ManualSaRequest requests[] = {sas[0].request(), sas[1].request()};
        SaChange change{nullptr, requests, 0, 2, 0};
        ASSERT_EQ(enclave.call(enclave.find<decltype(esp_change_sas)>("esp_change_sas"), &change, &word),
                  Status::ok);
    }
    Status serve(void* where, uint32_t worker = 0, uint64_t max_idle_polls = 10) {
        return enclave.call(serve_, worker, where, max_idle_polls);
    }
    Status submit(const RingCall& call) {
        completion = 0;
        ring.calls[ring.submitted++ % limits::ring_calls] = call;
        return serve(&ring);
    }
    RingCall honest(Operation operation = Operation::encapsulate) {
        return {static_cast<uint32_t>(operation), 1, slots.data(), &outcome, &completion};
    }

    Located located{"esp"};
    const host::Enclave& enclave = *located.enclave;
    Ring ring;
    std::vector<Packet> packets{datagram()};
    std::vector<Slot> slots = slots_for(packets);
    Outcome outcome{};
    uint64_t completion = 0;

private:
    host::Ecall<decltype(esp_serve)> serve_ = enclave.find<decltype(esp_serve)>("esp_serve");
};

TEST_F(HostileRing, TheRingAndTheWorkerAreChecked) {
    EXPECT_EQ(serve(&ring), Status::wrong_state);
    start();
    EXPECT_EQ(serve(&ring, 2), Status::bad_argument);
    for (void* bad : located.bad_pointers()) EXPECT_EQ(serve(bad), Status::bad_argument);
    for (const size_t offset : {1, 8})
        EXPECT_EQ(serve(reinterpret_cast<uint8_t*>(&ring) + offset), Status::bad_argument);
    EXPECT_EQ(serve(&ring, 1), Status::ok);
}

TEST_F(HostileRing, EveryFieldOfACallIsCheckedAndHoldsUpNoOther) {
    start();
    const auto with = [&](auto field, auto value) {
        RingCall call = honest();
        call.*field = value;
        return call;
    };
    std::vector<RingCall> calls{with(&RingCall::operation, 2U), with(&RingCall::count, 257U)};
    for (void* bad : located.bad_pointers()) {
        calls.insert(calls.end(), {with(&RingCall::slots, bad), with(&RingCall::outcomes_out, bad)});
        EXPECT_EQ(submit(with(&RingCall::completion_out, bad)), Status::bad_argument);
    }
    EXPECT_EQ(submit(with(&RingCall::completion_out, reinterpret_cast<uint8_t*>(&completion) + 1)),
              Status::bad_argument);
    for (const RingCall& call : calls) {
        EXPECT_EQ(submit(call), Status::ok);
        EXPECT_EQ(completion, make_completion(0, Status::bad_argument));
    }
    EXPECT_TRUE(shows_plaintext(packets[0]));

    EXPECT_EQ(submit(honest()), Status::ok);
    EXPECT_EQ(completion, make_completion(0, Status::ok));
    EXPECT_EQ(sequence_of(packets[0]), 1U);
}

TEST_F(HostileRing, ACountThatIsTurnedBackReplaysNothing) {
    start();
    ASSERT_EQ(submit(honest()), Status::ok);
    slots[0].size = outcome.size;
    const Packet esp = packets[0];
    ASSERT_EQ(submit(honest(Operation::decapsulate)), Status::ok);
    ASSERT_EQ(outcome.verdict, Verdict::ok);

    std::ranges::copy(esp, packets[0].begin());
    --ring.taken;
    ASSERT_EQ(serve(&ring), Status::ok);
    EXPECT_EQ(outcome.verdict, Verdict::replay);
}

TEST_F(HostileRing, CountsWrapAndARecalledWorkerServesNothing) {
    start();
    ring.taken = ring.submitted = ~uint64_t{0};
    ring.stop = 1;
    ASSERT_EQ(submit(honest()), Status::ok);
    EXPECT_EQ(completion, 0U);
    ring.stop = 0;
    ASSERT_EQ(serve(&ring), Status::ok);
    EXPECT_EQ(std::tuple(completion, ring.taken), std::tuple(make_completion(0, Status::ok), 0U));
}

// Three threads are in, two of them as one worker. Each cell leads to a packet that no other does.
TEST_F(HostileRing, AnyCountsInMidCallReachOnlyTheRingsOwnCells) {
    start();
    packets.assign(limits::ring_calls, datagram());
    slots = slots_for(packets);
    std::vector<uint64_t> receipts(slots.size());
    std::vector<Outcome> outcomes(slots.size());
    for (size_t i = 0; i < slots.size(); ++i) ring.calls[i] = {1, 1, &slots[i], &outcomes[i], &receipts[i]};
    {
        std::vector<std::jthread> workers;
        for (const uint32_t worker : {0, 0, 1})
            workers.emplace_back([&, worker] { EXPECT_EQ(serve(&ring, worker, ~uint64_t{0}), Status::ok); });
        std::mt19937_64 random(3);
        const auto unserved = [](uint64_t& one) { return std::atomic_ref(one) == 0; };
        for (int i = 0; i < 200'000 || (i < 200'000'000 && std::ranges::any_of(receipts, unserved)); ++i)
            std::atomic_ref(i % 2 == 0 ? ring.taken : ring.submitted) = random();
        std::atomic_ref(ring.stop) = 1;
    }
    std::set<uint32_t> numbers;
    for (size_t i = 0; i < packets.size(); ++i) {
        EXPECT_EQ(egw::status_of(receipts[i]), Status::ok);
        EXPECT_FALSE(shows_plaintext(packets[i]));
        EXPECT_TRUE(numbers.insert(sequence_of(packets[i])).second);
    }
}

}  // namespace
}  // namespace egw::test
