// Workers that stay in the enclave, with an honest host.
#include <deque>
#include <thread>

#include "host.hh"

namespace egw::test {
namespace {

host::EnclaveOptions with_workers(unsigned workers) {
    host::EnclaveOptions chosen = options();
    chosen.worker_pool.workers = workers;
    return chosen;
}

// Packets on their way through the ring.
struct Call {
    Call(host::EspEnclave& enclave, Operation operation, std::vector<Packet> given)
        : packets(std::move(given)), slots(slots_for(packets)), outcomes(slots.size()) {
        enclave.submit(operation, slots, outcomes.data(), pending_call);
    }

    host::PendingCall pending_call;
    std::vector<Packet> packets;
    std::vector<Slot> slots;
    std::vector<Outcome> outcomes;
};

// Submits them all, in calls of the given size, before it waits for any.
std::vector<Result> through(
    host::EspEnclave& enclave, Operation operation, const std::vector<Packet>& packets, size_t call_size,
    const std::function<void()>& meanwhile = [] {}) {
    std::deque<Call> calls;
    for (auto first = packets.begin(); first < packets.end(); first += call_size)
        calls.emplace_back(enclave, operation, std::vector(first, first + call_size));
    meanwhile();
    std::vector<Result> results;
    for (Call& call : calls) {
        enclave.collect(call.pending_call, call.outcomes);
        for (size_t i = 0; i < call.packets.size(); ++i) {
            call.packets[i].resize(call.outcomes[i].size);
            results.push_back({call.outcomes[i].verdict, call.packets[i]});
        }
    }
    return results;
}

void add_both_ends(host::EspEnclave& enclave, const char* suite = "aes256gcm16") {
    const host::ManualSa out = sending(0x100, 1, suite);
    host::ManualSa in = receiving(0x100, 1, suite);
    in.parameters.window = limits::min_window;
    enclave.change({}, std::array{&out, &std::as_const(in)});
}

// Calls of large packets take far longer than those of small ones, so a later call is often ready first. There are
// more calls than the ring holds, and those of the largest packets are more than one group.
TEST(Exitless, SeveralWorkersGiveAndAcceptSequenceNumbersInOrder) {
    for (const char* suite : {"aes256gcm16", "aes128-sha256"}) {
        host::EspEnclave enclave(with_workers(3), 1);
        add_both_ends(enclave, suite);
        const Packet samples[] = {datagram("10.1.0.5", "10.2.0.9", 4000), datagram("10.1.0.5", "10.2.0.9", 1400),
                                  datagram()};
        std::vector<Packet> plain;
        for (size_t call = 0; call < limits::ring_calls + 16; ++call)
            plain.insert(plain.end(), limits::group, samples[std::min<size_t>(call % 8, 2)]);

        std::vector<Packet> sealed;
        for (const Result& result : through(enclave, Operation::encapsulate, plain, limits::group)) {
            ASSERT_EQ(result.verdict, Verdict::ok);
            sealed.push_back(result.packet);
            ASSERT_EQ(sequence_of(result.packet), sealed.size());
        }
        const std::vector<Result> decrypted = through(enclave, Operation::decapsulate, sealed, limits::group);
        for (size_t i = 0; i < plain.size(); ++i) {
            ASSERT_EQ(decrypted[i].verdict, Verdict::ok) << suite << " " << i;
            ASSERT_EQ(decrypted[i].packet, plain[i]);
        }
    }
}

TEST(Exitless, OfOnePacketInManyCallsOnlyTheFirstPasses) {
    host::EspEnclave enclave(with_workers(3), 1);
    add_both_ends(enclave);
    const Packet esp = through(enclave, Operation::encapsulate, {datagram()}, 1).front().packet;
    const std::vector<Result> results = through(enclave, Operation::decapsulate, std::vector(50, esp), 1);
    for (size_t i = 0; i < results.size(); ++i)
        EXPECT_EQ(results[i].verdict, i == 0 ? Verdict::ok : Verdict::replay);
}

TEST(Exitless, SasChangeWhileWorkersAreInside) {
    host::EspEnclave enclave(with_workers(2), 1);
    add_both_ends(enclave);
    for (uint32_t spi = 0x200; spi < 0x208; ++spi) {
        const host::ManualSa newer = sending(spi, spi);
        const auto change = [&] { enclave.change({}, std::array{&newer}); };
        for (const Result& result :
             through(enclave, Operation::encapsulate, std::vector(256, datagram()), 8, change))
            ASSERT_EQ(result.verdict, Verdict::ok);
        EXPECT_EQ(Bytes(through(enclave, Operation::encapsulate, {datagram()}, 1)[0].packet).u32(20), spi);
    }
}

TEST(Exitless, WhenTheEnclaveIsLostEveryCallStillEnds) {
    host::EspEnclave enclave(with_workers(2), 1);
    add_both_ends(enclave);
    const std::vector<Packet> plain(512, datagram("10.1.0.5", "10.2.0.9", 1400));
    const std::vector<Result> results =
        through(enclave, Operation::encapsulate, plain, 8, [&] { enclave.destroy(); });
    const auto lost = std::ranges::find(results, Verdict::enclave_failed, &Result::verdict);
    for (auto result = results.begin(); result != results.end(); ++result)
        ASSERT_EQ(result->verdict, result < lost ? Verdict::ok : Verdict::enclave_failed);
    for (const Result& result : through(enclave, Operation::encapsulate, plain, 1))
        ASSERT_EQ(result.verdict, Verdict::enclave_failed);
}

}  // namespace
}  // namespace egw::test
