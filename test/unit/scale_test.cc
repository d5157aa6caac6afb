// Many SAs, many threads, and the largest batches.
#include <random>
#include <thread>

#include "host.hh"
#include "wire/ip.hh"

namespace egw::test {
namespace {

std::string host_number(uint32_t number) {
    return host::to_text({uint64_t{0x0a800000 + number} << 32, 0, 4});
}

// Tunnel i carries traffic to one address, and is a loop.
void add_tunnels(Gateway& gateway, uint32_t first, uint32_t count) {
    std::vector<host::ManualSa> sas;
    for (uint32_t i = first; i < first + count; ++i) {
        sas.push_back(sending(0x100 + i, i));
        sas.back().remote = host::parse_selectors(host_number(i));
        sas.push_back(receiving(0x100 + i, i));
        sas.back().local = host::parse_selectors(host_number(i));
    }
    std::vector<const host::ManualSa*> additions;
    additions.reserve(sas.size());
    for (const host::ManualSa& sa : sas) additions.push_back(&sa);
    gateway.change({}, additions);
}

TEST(Scale, TheMostSasAllWorkAndOneMoreIsRefused) {
    constexpr uint32_t tunnels = limits::sas / 2;
    Gateway gateway(1, true);
    for (uint32_t first = 0; first < tunnels; first += 10'000) add_tunnels(gateway, first, 10'000);
    EXPECT_EQ(gateway.add(sending(0xffffffff, 0xffffffff)), Status::too_many_sas);

    for (uint32_t i = 0; i < tunnels; i += 97) {
        const Packet plain = datagram("10.1.0.5", host_number(i).c_str());
        const Packet esp = gateway.encapsulate(plain).packet;
        ASSERT_EQ(Bytes(esp.data(), esp.size()).u32(ipv4_header_size), 0x100 + i);
        ASSERT_EQ(gateway.decapsulate(esp).packet, plain);
    }
    const std::vector<SaReport> reports = gateway.report();
    ASSERT_EQ(reports.size(), limits::sas);
    for (size_t i = 0; i < reports.size(); ++i) ASSERT_EQ(reports[i].parameters.spi, 0x100 + i % tunnels);
}

TEST(Scale, TheMostKeysAreRememberedAndOneMoreIsRefused) {
    constexpr uint32_t at_once = 250;
    Gateway gateway(1, true);
    std::vector<host::ManualSa> sas;
    std::vector<const host::ManualSa*> additions;
    std::vector<SaId> ids;
    std::vector<Packet> packets;
    sas.reserve(at_once);
    for (uint32_t i = 0; i < at_once; ++i) {
        sas.emplace_back(sending(0x100 + i, 0)).remote = host::parse_selectors(host_number(i));
        additions.push_back(&sas.back());
        ids.push_back(sas.back().parameters.id());
        packets.push_back(datagram("10.1.0.5", host_number(i).c_str(), 28));
    }
    std::vector<Outcome> outcomes(at_once);
    for (uint32_t key = 0; key < limits::remembered_keys;) {
        for (host::ManualSa& sa : sas) memcpy(sa.keys.key, &++key, sizeof key);
        gateway.change({}, additions);
        std::vector<Packet> sent = packets;
        std::vector<Slot> slots = slots_for(sent);
        gateway.process(Operation::encapsulate, 0, slots, outcomes.data());
        gateway.change(ids, {});
    }
    EXPECT_EQ(gateway.add(sending(0x100, 0)), Status::too_many_keys);
    ASSERT_EQ(gateway.add(sas[0]), Status::ok);
    EXPECT_EQ(sequence_of(gateway.encapsulate(packets[0]).packet), 2U);
}

TEST(Scale, TheUsualImageHoldsItsSasAndAFullOneGoesOnWorking) {
    Gateway gateway(limits::workers);
    add_tunnels(gateway, 0, limits::usual_sas / 2);
    if (options().backend == host::Backend::sgx_sim) {  // the one heap that is sure not to grow
        Status status = Status::ok;
        for (uint32_t i = limits::usual_sas; status == Status::ok; ++i) status = gateway.add(sending(0x100 + i, i));
        EXPECT_EQ(status, Status::out_of_memory);
    }
    const Packet plain = datagram("10.1.0.5", host_number(7).c_str());
    EXPECT_EQ(gateway.decapsulate(gateway.encapsulate(plain).packet).packet, plain);
    gateway.remove(sending(0x107, 7));
    EXPECT_EQ(gateway.encapsulate(plain).verdict, Verdict::no_sa);
}

TEST(Scale, ShortLivedThreadsUseUpNothing) {
    Gateway gateway;
    ASSERT_EQ(gateway.add(sending(0x100, 1)), Status::ok);
    for (int i = 0; i < 200; ++i) {
        std::jthread([&] {
            EXPECT_EQ(gateway.encapsulate(datagram()).verdict, Verdict::ok);
            EXPECT_EQ(gateway.report().size(), 1U);
        });
    }
}

TEST(Scale, TooManyWorkersIsAnErrorAtStartUp) {
    EXPECT_THROW(Gateway(limits::workers + 1), std::runtime_error);
}

TEST(Scale, RekeyingUnderTrafficLosesNothing) {
    for (const unsigned threads : {1, 2, 4}) {
        Gateway gateway(threads);
        ASSERT_EQ(gateway.add(sending(0x100, 0)), Status::ok);
        std::atomic<unsigned> batches = 0;
        std::vector<std::jthread> traffic;
        traffic.reserve(threads);
        for (unsigned worker = 0; worker < threads; ++worker) {
            traffic.emplace_back([&, worker](const std::stop_token& stop) {
                for (; !stop.stop_requested(); ++batches) {
                    for (const Result& sent :
                         gateway.run(Operation::encapsulate, std::vector(8, datagram()), worker)) {
                        ASSERT_EQ(sent.verdict, Verdict::ok);
                    }
                }
            });
        }
        for (uint32_t key = 1; key <= 20 || (batches < 100 && !testing::Test::HasFailure()); ++key) {
            ASSERT_EQ(gateway.add(sending(0x100 + key, key)), Status::ok);
            gateway.remove(sending(0x100 + key - 1, key - 1));
        }
    }
}

TEST(Scale, AFullBatchOfMixedSuitesAndSizesIsOneEcallAndComesBackInOrder) {
    Gateway gateway;
    for (uint32_t i = 0; i < suite_count; ++i) {
        host::ManualSa out = sending(0x100 + i, i, suites[i].name);
        host::ManualSa in = receiving(0x100 + i, i, suites[i].name);
        out.remote = in.local = host::parse_selectors(host_number(i));
        out.parameters.mtu = 65535;
        gateway.change({}, std::array<const host::ManualSa*, 2>{&out, &in});
    }
    std::mt19937 random(3);
    for (const size_t largest : {100, 1500, 65400}) {
        std::vector<Packet> plain(limits::batch);
        for (Packet& packet : plain) {
            packet =
                datagram("10.1.0.5", host_number(random() % suite_count).c_str(), 20 + random() % (largest - 19));
        }
        const uint64_t before = gateway.ecalls();
        std::vector<Packet> sealed;
        for (Result& result : gateway.run(Operation::encapsulate, plain))
            sealed.push_back(std::move(result.packet));
        const std::vector<Result> decrypted = gateway.run(Operation::decapsulate, sealed);
        EXPECT_EQ(gateway.ecalls() - before, 2U);
        for (size_t i = 0; i < plain.size(); ++i) {
            ASSERT_EQ(decrypted[i].verdict, Verdict::ok);
            ASSERT_EQ(decrypted[i].packet, plain[i]);
        }
    }
}

}  // namespace
}  // namespace egw::test
