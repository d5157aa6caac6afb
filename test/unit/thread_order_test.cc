// Threads that share queues and an enclave, as the elements use them.
#include "shared/thread_order.hh"

#include <numeric>
#include <random>
#include <thread>

#include "host.hh"

namespace egw::test {
namespace {

// A batch reaches the enclave in up to two calls of one packet each, and some calls fail. Nothing but the tickets
// guards the lists of what was sent.
TEST(Threads, TicketsKeepEachQueueAndTheSequenceNumbersInOrder) {
    constexpr unsigned threads = 4, queues = 2, batches = 1500;
    Gateway gateway(threads);
    ASSERT_EQ(gateway.add(sending(0x100, 1)), Status::ok);
    ReadOrder read_orders[queues];
    SendOrder send_order;
    std::vector<uint64_t> encrypted[queues], passed[queues], numbers;

    const auto serve = [&](unsigned thread, std::mt19937& random) {
        const unsigned queue = random() % queues;
        unsigned calls = random() % 3;
        std::unique_lock reading(read_orders[queue].reading);
        const uint64_t place = read_orders[queue].issued;
        ReadTicket ticket(read_orders[queue], calls, queue);
        reading.unlock();
        if (random() % 8 == 0) std::this_thread::yield();
        for (; calls != 0; --calls) {
            std::vector<Packet> packets{datagram()};
            std::vector<Slot> slots = slots_for(packets);
            Outcome outcome{};
            SendTicket sending(ticket, send_order, 1, 1, 7);
            const bool fails = random() % 16 == 0;
            if (!fails) gateway.process(Operation::encapsulate, thread, slots, &outcome, 0, sending.numbered());
            sending.wait_to_send();
            EXPECT_EQ(ReadTicket::wait_to_send(), 7U);
            if (!fails) numbers.push_back(sequence_of(packets[0]));
            encrypted[queue].push_back(place);
        }
        EXPECT_EQ(ReadTicket::wait_to_send(), queue);
        passed[queue].push_back(place);
    };
    {
        std::jthread running[threads];
        for (unsigned thread = 0; thread < threads; ++thread) {
            running[thread] = std::jthread([&, thread] {
                std::mt19937 random(thread);
                for (unsigned i = 0; i < batches / threads; ++i) serve(thread, random);
            });
        }
    }

    std::vector<uint64_t> all(numbers.size());
    std::iota(all.begin(), all.end(), 1);
    EXPECT_EQ(numbers, all);
    EXPECT_GT(numbers.size(), batches / 2);
    for (unsigned queue = 0; queue < queues; ++queue) {
        EXPECT_TRUE(std::ranges::is_sorted(encrypted[queue]));
        EXPECT_TRUE(std::ranges::is_sorted(passed[queue]));
    }
}

TEST(Threads, TheFirstPacketsOfAnSaMayComeOnAllAtOnce) {
    constexpr unsigned threads = 3, sas = 100;
    Gateway sender(threads), receiver;
    std::vector<Packet> plain;
    for (uint32_t n = 0; n < sas; ++n) {
        host::ManualSa out = sending(0x100 + n, n + 1), in = receiving(0x100 + n, n + 1);
        out.remote = in.local = host::parse_selectors("10.2.0." + std::to_string(n));
        ASSERT_EQ(sender.add(out), Status::ok);
        ASSERT_EQ(receiver.add(in), Status::ok);
        plain.push_back(datagram("10.1.0.5", ("10.2.0." + std::to_string(n)).c_str()));
    }
    std::vector<Result> results[threads];
    {
        std::jthread running[threads];
        for (unsigned thread = 0; thread < threads; ++thread)
            running[thread] =
                std::jthread([&, thread] { results[thread] = sender.run(Operation::encapsulate, plain, thread); });
    }
    for (const std::vector<Result>& sent : results) {
        for (uint32_t n = 0; n < sas; ++n) ASSERT_EQ(receiver.decapsulate(sent[n].packet).packet, plain[n]);
    }
}

}  // namespace
}  // namespace egw::test
