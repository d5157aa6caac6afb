// Trust rule 7: check the pointer, copy in, work in private memory, copy out.
#include <random>
#include <set>
#include <thread>

#include <intel-ipsec-mb.h>

#include "host.hh"
#include "wire/ike/limits.hh"
#include "wire/ip.hh"

namespace egw::test {
namespace {

// Makes ECalls with any arguments.
class HostileMemory : public testing::Test {
protected:
    Status start(uint32_t workers, void* out) {
        return enclave.call(enclave.find<decltype(esp_start)>("esp_start"), imb_get_feature_flags(), workers, out);
    }
    Status process(Operation operation, void* slots, void* outcomes, uint32_t count, uint32_t worker = 0,
                   void* numbered = nullptr) {
        return enclave.call(process_, static_cast<uint32_t>(operation), worker, slots, outcomes, count, 0,
                            numbered);
    }
    Status change(void* change, void* failed_index) {
        return enclave.call(enclave.find<decltype(esp_change_sas)>("esp_change_sas"), change, failed_index);
    }
    Status report(void* first, void* reports, uint32_t capacity, void* count) {
        return enclave.call(enclave.find<decltype(esp_report_sas)>("esp_report_sas"), first, reports, capacity,
                            count);
    }
    Status set_path_mtu(void* id) {
        return enclave.call(enclave.find<decltype(esp_set_path_mtu)>("esp_set_path_mtu"), id, 1400);
    }
    Status add(const ManualSaRequest& request) {
        SaChange one{nullptr, &request, 0, 1, 0};
        return change(&one, &word);
    }
    Verdict verdict_on(Operation operation, Slot slot) {
        Outcome outcome{};
        EXPECT_EQ(process(operation, &slot, &outcome, 1), Status::ok);
        return outcome.verdict;
    }
    void start_with(const host::ManualSa& sa) {
        ASSERT_EQ(start(1, &word), Status::ok);
        ASSERT_EQ(add(sa.request()), Status::ok);
    }

    uint8_t* inside() const { return located.inside; }
    std::vector<void*> bad_pointers() const { return located.bad_pointers(); }

    uint32_t word = 0;
    Located located{"esp"};
    const host::Enclave& enclave = *located.enclave;

private:
    host::Ecall<decltype(esp_process)> process_ = enclave.find<decltype(esp_process)>("esp_process");
};

// Keeps changing a value in host memory between two others.
template <typename Value>
std::jthread flicker(void* place, Value one, Value other) {
    return std::jthread([=](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            for (const Value value : {one, other}) {
                *static_cast<volatile Value*>(place) = value;
                __builtin_ia32_pause();
            }
        }
    });
}

TEST_F(HostileMemory, CallsOutOfOrderAreRefused) {
    SaChange nothing{};
    SaId id;
    EXPECT_EQ(process(Operation::decapsulate, nullptr, nullptr, 0), Status::wrong_state);
    EXPECT_EQ(change(&nothing, &word), Status::wrong_state);
    EXPECT_EQ(report(&id, nullptr, 0, &word), Status::wrong_state);
    EXPECT_EQ(set_path_mtu(&id), Status::wrong_state);
    EXPECT_EQ(start(0, &word), Status::bad_argument);
    EXPECT_EQ(start(limits::workers + 1, &word), Status::bad_argument);
    EXPECT_EQ(start(1, &word), Status::ok);
    EXPECT_EQ(start(2, &word), Status::wrong_state);
}

TEST_F(HostileMemory, EveryPointerOfEveryCallIsChecked) {
    for (void* bad : bad_pointers()) EXPECT_EQ(start(1, bad), Status::bad_argument);
    start_with(sending(0x100, 1));
    const host::ManualSa other = sending(0x101, 2);
    for (void* bad : bad_pointers()) {
        Slot slot{};
        Outcome outcome{};
        SaChange nothing{};
        SaChange bad_removals{static_cast<SaId*>(bad), nullptr, 1, 0, 0};
        SaChange bad_additions{nullptr, static_cast<ManualSaRequest*>(bad), 0, 1, 0};
        ManualSaRequest bad_local = other.request();
        ManualSaRequest bad_remote = other.request();
        bad_local.local_selectors = bad_remote.remote_selectors = static_cast<Selector*>(bad);
        SaId id;
        SaReport one{};
        for (const Status status :
             {process(Operation::encapsulate, bad, &outcome, 1), process(Operation::encapsulate, &slot, bad, 1),
              change(bad, &word), change(&nothing, bad), change(&bad_removals, &word),
              change(&bad_additions, &word), add(bad_local), add(bad_remote), report(bad, &one, 1, &word),
              report(&id, bad, 1, &word), report(&id, &one, 1, bad), set_path_mtu(bad)}) {
            EXPECT_EQ(status, Status::bad_argument) << bad;
        }
        if (bad != nullptr) {
            EXPECT_EQ(process(Operation::encapsulate, &slot, &outcome, 1, 0, bad), Status::bad_argument) << bad;
        }
        for (const Operation operation : {Operation::encapsulate, Operation::decapsulate}) {
            EXPECT_EQ(verdict_on(operation, {static_cast<uint8_t*>(bad), 100, 300}), Verdict::bad_buffer) << bad;
        }
    }
    auto* below = reinterpret_cast<uint8_t*>(reinterpret_cast<uintptr_t>(inside()) - (1U << 31));
    EXPECT_EQ(verdict_on(Operation::encapsulate, {below, 100, ~0U}), Verdict::bad_buffer) << "a range across it";
}

TEST_F(HostileMemory, TheCallsForTheAgentCheckTheirPointersToo) {
    start_with(sending(0x100, 1));
    Buffer room(limits::call_size);
    const auto process_channel_message = enclave.find<decltype(esp_channel_message)>("esp_channel_message");
    const auto take_events = enclave.find<decltype(esp_take_events)>("esp_take_events");
    const auto command = enclave.find<decltype(esp_control_sa)>("esp_control_sa");
    for (void* bad : bad_pointers()) {
        EXPECT_EQ(enclave.call(process_channel_message, bad, 100, room.data()), Status::bad_argument);
        EXPECT_EQ(enclave.call(process_channel_message, room.data(), 100, bad), Status::bad_argument);
        EXPECT_EQ(enclave.call(take_events, 0, room.data(), bad), Status::bad_argument);
        EXPECT_EQ(enclave.call(command, bad), Status::bad_argument);
        EXPECT_EQ(enclave.call(enclave.find<decltype(esp_peak_heap)>("esp_peak_heap"), bad), Status::bad_argument);
    }
    EXPECT_EQ(enclave.call(take_events, 1, room.data(), &word), Status::bad_argument);

    ASSERT_EQ(add(receiving(0x101, 2).request()), Status::ok);
    SaCommand manual{0x101, SaCommandType::remove, 0, {}};
    EXPECT_EQ(enclave.call(command, &manual), Status::no_such_sa);
}

TEST_F(HostileMemory, CountsAndSizesAreChecked) {
    start_with(sending(0x100, 1));
    std::vector<Slot> slots(limits::batch + 1);
    std::vector<Outcome> outcomes(slots.size());
    EXPECT_EQ(process(Operation::encapsulate, slots.data(), outcomes.data(), slots.size()), Status::bad_argument);
    EXPECT_EQ(process(Operation::encapsulate, slots.data(), outcomes.data(), 1, 1), Status::bad_argument);
    EXPECT_EQ(process(static_cast<Operation>(2), slots.data(), outcomes.data(), 1), Status::bad_argument);

    Packet packet = datagram();
    EXPECT_EQ(verdict_on(Operation::encapsulate, {packet.data(), 100, 100}), Verdict::bad_buffer) << "no room";
    EXPECT_EQ(verdict_on(Operation::encapsulate, {packet.data(), 101, 100}), Verdict::bad_buffer);
    EXPECT_EQ(verdict_on(Operation::encapsulate, {packet.data(), ~0U, ~0U}), Verdict::bad_length);
    EXPECT_EQ(verdict_on(Operation::encapsulate, {packet.data(), 0, 0}), Verdict::bad_length);
    EXPECT_EQ(packet, datagram());
}

TEST_F(HostileMemory, AnSaWithAnyBitsIsRefusedOrHarmless) {
    ASSERT_EQ(start(1, &word), Status::ok);
    std::mt19937 random(7);
    std::set<Status> answers;
    for (uint32_t round = 0; round < 3000; ++round) {
        host::ManualSa sa = sending(0x100 + round, round, suites[round % suite_count].name);
        reinterpret_cast<uint8_t*>(&sa.parameters)[random() % sizeof sa.parameters] = random();
        if (round % 3 == 0) reinterpret_cast<uint8_t*>(sa.local.data())[random() % sizeof(Selector)] = random();
        ManualSaRequest request = sa.request();
        if (round % 50 == 0) request.local_count = round % 100 == 0 ? 0 : ~0U;
        answers.insert(add(request));
        Packet packet = datagram();
        packet.resize(100 + limits::esp_growth);
        verdict_on(Operation::encapsulate, {packet.data(), 100, static_cast<uint32_t>(packet.size())});
    }
    answers.erase(Status::duplicate_sa);  // a changed SPI may be another round's
    EXPECT_EQ(answers, (std::set{Status::ok, Status::bad_argument}));
}

// Read twice, the number could pass the replay check as a fresh one and the ICV check as the true one.
TEST_F(HostileMemory, ASequenceNumberThatChangesMidCallReplaysNothing) {
    Gateway peer;
    ASSERT_EQ(peer.add(sending(0x100, 1)), Status::ok);
    start_with(receiving(0x100, 1));
    Packet packet = peer.encapsulate(datagram()).packet;
    const auto size = static_cast<uint32_t>(packet.size());
    ASSERT_EQ(verdict_on(Operation::decapsulate, {Packet(packet).data(), size, size}), Verdict::ok);

    const std::jthread host = flicker<uint8_t>(&packet[ipv4_header_size + 7], 1, 2);
    std::set<Verdict> verdicts;
    for (int i = 0; i < 50'000 || (verdicts.size() < 2 && i < 5'000'000); ++i) {
        verdicts.insert(verdict_on(Operation::decapsulate, {packet.data(), size, size}));
    }
    EXPECT_EQ(verdicts, (std::set{Verdict::replay, Verdict::authentication}));
}

// Read twice, the address could pass the selectors as one and be encrypted as the other.
TEST_F(HostileMemory, AnAddressThatChangesMidCallEscapesNoSelector) {
    Gateway peer;
    ASSERT_EQ(peer.add(receiving(0x100, 1)), Status::ok);
    start_with(sending(0x100, 1));
    const Packet allowed = datagram("10.1.0.5", "10.2.0.9");
    Packet buffer(100 + limits::esp_growth);
    const std::jthread host = flicker<uint32_t>(&buffer[16], 0x0900020a, 0x020a0900);  // one checksum fits both

    std::set<Verdict> verdicts;
    for (int i = 0; i < 20'000 || (verdicts.size() < 2 && i < 5'000'000); ++i) {
        std::copy_n(allowed.begin(), 16, buffer.begin());
        std::copy(allowed.begin() + 20, allowed.end(), buffer.begin() + 20);
        const Verdict verdict =
            verdict_on(Operation::encapsulate, {buffer.data(), 100, static_cast<uint32_t>(buffer.size())});
        if (verdict == Verdict::ok) {
            Packet esp = datagram("192.0.2.1", "192.0.2.2", Bytes(buffer.data(), 4).u16(2));
            IpHeader outer;
            ASSERT_TRUE(parse_ip_packet({esp.data(), esp.size()}, outer));
            outer.protocol = protocol::esp;
            std::copy_n(buffer.begin() + 20, esp.size() - 20, esp.begin() + 20);
            write_ip_header({esp.data(), esp.size()}, outer, 0);  // the flicker spoils the one that came out
            ASSERT_EQ(peer.decapsulate(esp).packet, allowed);
        }
        if (verdict != Verdict::bad_ip_header) verdicts.insert(verdict);
    }
    EXPECT_EQ(verdicts, (std::set{Verdict::ok, Verdict::no_sa}));
}

TEST_F(HostileMemory, APointerThatChangesMidCallReachesNothingInside) {
    start_with(sending(0x100, 1));
    Packet buffer(100 + limits::esp_growth);
    const Packet plain = datagram();
    Slot slot{buffer.data(), 100, static_cast<uint32_t>(buffer.size())};
    const std::jthread host = flicker<uint8_t*>(&slot.data, buffer.data(), inside());
    std::set<Verdict> verdicts;
    for (int i = 0; i < 50'000 || (verdicts.size() < 2 && i < 5'000'000); ++i) {
        std::ranges::copy(plain, buffer.begin());
        Outcome outcome{};
        ASSERT_EQ(process(Operation::encapsulate, &slot, &outcome, 1), Status::ok);
        ASSERT_EQ(shows_plaintext(buffer), outcome.verdict != Verdict::ok) << "the result went elsewhere";
        verdicts.insert(outcome.verdict);
    }
    EXPECT_EQ(verdicts, (std::set{Verdict::ok, Verdict::bad_buffer}));
}

TEST(HostileBuffers, APacketThatFailsIsLeftAsItWasWhicheverBitIsWrong) {
    for (const Suite& suite : suites) {
        Gateway gateway;
        ASSERT_EQ(gateway.add(sending(0x100, 1, suite.name)), Status::ok);
        ASSERT_EQ(gateway.add(receiving(0x100, 1, suite.name)), Status::ok);
        const Packet esp = gateway.encapsulate(datagram()).packet;
        for (size_t bit = 0; bit < esp.size() * 8; ++bit) {
            Packet forged = esp;
            forged[bit / 8] ^= 1 << bit % 8;
            const Result result = gateway.decapsulate(forged);
            ASSERT_NE(result.verdict, Verdict::ok) << suite.name << " bit " << bit;
            ASSERT_EQ(result.packet, forged) << suite.name << " bit " << bit;
        }
        EXPECT_EQ(gateway.decapsulate(esp).packet, datagram());
    }
}

// In SGX, the features that the host names choose the code that copies, and the library's.
TEST(HostileBuffers, OnlyTheResultIsWrittenAtAnyAlignmentAndOnAnyCpu) {
    constexpr auto avx512 = IMB_FEATURE_AVX512_SKX | IMB_FEATURE_VAES | IMB_FEATURE_VPCLMULQDQ;
    for (const uint64_t lacking : {0ULL, avx512, avx512 | IMB_FEATURE_AVX2 | IMB_FEATURE_AVX}) {
        for (const char* suite : {"aes256gcm16", "aes128-sha256"}) {
            Gateway sender;
            ASSERT_EQ(sender.add(sending(0x100, 1, suite)), Status::ok);
            const host::Enclave enclave("esp", options());
            const host::ManualSa sa = receiving(0x100, 1, suite);
            const ManualSaRequest request = sa.request();
            SaChange change{nullptr, &request, 0, 1, 0};
            uint32_t word = 0;
            enclave.call(enclave.find<decltype(esp_start)>("esp_start"), imb_get_feature_flags() & ~lacking, 1,
                         &word);
            ASSERT_EQ(enclave.call(enclave.find<decltype(esp_change_sas)>("esp_change_sas"), &change, &word),
                      Status::ok);
            const auto process = enclave.find<decltype(esp_process)>("esp_process");
            for (uint32_t round = 0; round < 8 * 200; ++round) {
                const uint32_t offset = round % 8;
                const Packet plain = datagram("10.1.0.5", "10.2.0.9", 20 + round / 8);
                const Packet esp = sender.encapsulate(plain).packet;
                Packet buffer(400, 0xaa);
                std::ranges::copy(esp, buffer.begin() + offset);
                Packet expected = buffer;
                std::ranges::copy(plain, expected.begin() + offset);
                Slot slot{&buffer[offset], static_cast<uint32_t>(esp.size()), 350};

                Packet outcome(3 * sizeof(Outcome), 0xaa);
                Packet expected_outcome = outcome;
                const Outcome passed{static_cast<uint32_t>(plain.size()), Verdict::ok, false, 0, 0, 0, 0};
                memcpy(&expected_outcome[offset], &passed, sizeof passed);
                enclave.call(process, static_cast<uint32_t>(Operation::decapsulate), 0, &slot, &outcome[offset], 1,
                             0, nullptr);
                ASSERT_EQ(std::tie(buffer, outcome), std::tie(expected, expected_outcome)) << suite << " " << round;
            }
        }
    }
}

}  // namespace
}  // namespace egw::test
