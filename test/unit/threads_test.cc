// Every way into one enclave at once, while a host thread rewrites all that they read. `make threads` runs it under
// ThreadSanitizer, where any touch of host memory but the one copy is a race.
#include <intel-ipsec-mb.h>

#include <random>
#include <set>
#include <thread>

#include "ike/network.hh"
#include "wire/function_ecalls.hh"
#include "wire/ike/limits.hh"

namespace egw::test {
namespace {

// Each until all have been done so often.
void side_by_side(int rounds, const std::vector<std::function<void()>>& jobs) {
    std::atomic<size_t> behind = jobs.size();
    std::vector<std::jthread> threads;
    threads.reserve(jobs.size());
    for (const auto& job : jobs) {
        threads.emplace_back([&] {
            for (int round = 1; behind.load(std::memory_order_relaxed) != 0; ++round) {
                job();
                if (round == rounds) behind.fetch_sub(1, std::memory_order_relaxed);  // which hides no race
                std::this_thread::yield();
            }
        });
    }
}

// The pointers stay good, since a host that gives bad ones only crashes itself.
struct Shifting {
    explicit Shifting(const Packet& usual) : original(usual), packets(limits::ring_calls, usual) {}

    void rewrite() {
        const size_t place = random() % packets.size();
        if (random() % 4 == 0) {
            for (size_t i = 0; i < original.size(); ++i) packets[place][i] = original[i];
        }
        packets[place][random() % packets[place].size()] = random();
        slots[place].size = random() % 4 != 0 ? original.size() : random() % 300;
        const uint64_t taken = random();
        std::atomic_ref(ring.taken) = taken;
        std::atomic_ref(ring.submitted) = taken + random() % 4;
        ring.calls[place].operation = random() % 2;
    }

    bool served() const {
        return std::ranges::any_of(receipts, [](uint64_t completion) { return completion != 0; });
    }

    const Packet original;
    std::vector<Packet> packets;
    std::vector<Slot> slots = slots_for(packets);
    std::vector<uint64_t> receipts = std::vector<uint64_t>(slots.size());
    Ring ring;
    std::minstd_rand random;
};

TEST(Threads, EspServesRingsCallsAndChangesWhileTheHostRewritesItsMemory) {
    Located located("esp");
    const host::Enclave& enclave = *located.enclave;
    uint32_t word = 0;
    ASSERT_EQ(enclave.call(enclave.find<decltype(esp_start)>("esp_start"), imb_get_feature_flags(), 3, &word),
              Status::ok);
    const auto change = [&](const host::ManualSa& sa) {
        const ManualSaRequest request = sa.request();
        const SaId id = sa.parameters.id();
        SaChange replacement{&id, &request, 1, 1, 0};
        EXPECT_EQ(enclave.call(enclave.find<decltype(esp_change_sas)>("esp_change_sas"), &replacement, &word),
                  Status::ok);
    };
    const host::ManualSa sas[] = {sending(0x100, 1), receiving(0x100, 1), sending(0x200, 2, "aes128-sha256"),
                                  receiving(0x200, 2, "aes128-sha256")};
    for (const host::ManualSa& sa : sas) change(sa);

    Shifting host(datagram());
    std::vector<Outcome> outcomes(host.slots.size());
    for (size_t i = 0; i < host.slots.size(); ++i)
        host.ring.calls[i] = {1, 1, &host.slots[i], &outcomes[i], &host.receipts[i]};
    const auto serve = [&](uint32_t worker) {
        return [&, worker] {
            EXPECT_EQ(enclave.call(enclave.find<decltype(esp_serve)>("esp_serve"), worker, &host.ring, 4),
                      Status::ok);
        };
    };
    const auto process = enclave.find<decltype(esp_process)>("esp_process");
    int passed = 0;
    size_t turn = 0;
    side_by_side(
        300, {[&] {  // an honest caller, whose packets the others must not spoil
                  std::vector<Packet> packets{datagram()};
                  Slot slot = slots_for(packets)[0];
                  Outcome outcome{};
                  for (const uint32_t operation : {1, 0}) {
                      EXPECT_EQ(enclave.call(process, operation, 2, &slot, &outcome, 1, 0, nullptr), Status::ok);
                      slot.size = outcome.size;
                  }
                  passed += outcome.verdict == Verdict::ok ? 1 : 0;
                  EXPECT_TRUE(outcome.verdict == Verdict::replay ||
                              same(Bytes(packets[0]).first(outcome.size), datagram()));
              },
              [&] { host.rewrite(); }, serve(0), serve(1),
              [&] {
                  Outcome own[8];
                  EXPECT_EQ(enclave.call(process, 1, 0, host.slots.data(), own, 8, 0, nullptr), Status::ok);
              },
              [&] {
                  SaReport reports[4];
                  SaEvent events[limits::events];
                  SaId id{};
                  change(sas[++turn % 4]);
                  enclave.call(enclave.find<decltype(esp_report_sas)>("esp_report_sas"), &id, reports, 4, &word);
                  id = sas[0].parameters.id();
                  enclave.call(enclave.find<decltype(esp_set_path_mtu)>("esp_set_path_mtu"), &id,
                               1280 + turn % 200);
                  enclave.call(enclave.find<decltype(esp_take_events)>("esp_take_events"), turn % 3, events, &word);
              }});
    EXPECT_GT(passed, 0);
    EXPECT_TRUE(host.served());
}

// A thread may be held up until its packet's SA has gone, or its window has moved on.
bool missed(Verdict verdict) {
    return verdict == Verdict::unknown_spi || verdict == Verdict::replay || verdict == Verdict::refused;
}

// Two threads share the tunnel's inbound SA, and two its outbound one.
void carry_through_rekeys(Action action) {
    Network network(Plan(1).protect(action));
    network.one.esp = std::make_unique<Gateway>(4);
    pair(*network.one.ike, *network.one.esp);
    network.connect();
    std::array<std::vector<Packet>, 4> arrived;
    const auto carry = [&](unsigned worker, const std::string& vm, bool inward) {
        Gateway *from = network.one.vms.at(vm).esp.get(), *to = network.two.esp.get();
        std::string source = Network::address_of(vm), destination = "10.2.0.9";
        if (inward) std::swap(from, to), std::swap(source, destination);
        return [&, worker, from, to, plain = datagram(source.c_str(), destination.c_str())] {
            const Result onward =
                network.one.esp->run(Operation::decapsulate, {from->encapsulate(plain).packet}, worker)[0];
            EXPECT_FALSE(shows_plaintext(onward.packet));
            if (missed(onward.verdict)) return;
            ASSERT_EQ(onward.verdict, Verdict::ok);
            const Result decrypted = to->decapsulate(onward.packet);
            if (missed(decrypted.verdict)) return;
            ASSERT_EQ(decrypted.verdict, Verdict::ok);
            EXPECT_TRUE(same(Bytes(decrypted.packet).from(ipv4_header_size), Bytes(plain).from(ipv4_header_size)));
            arrived[worker].push_back(onward.packet);
        };
    };
    size_t turn = 0;
    side_by_side(
        40, {carry(0, "vm1", true), carry(1, "vm2", true), carry(2, "vm1", false), carry(3, "vm2", false), [&] {
                 network.rekey(++turn % 2 == 0 ? network.one : network.two, false);
                 network.run_for(1s);
             }});
    EXPECT_EQ(network.one.event_log().child_rekeys, turn);
    EXPECT_TRUE(network.reaches("vm1") && network.reaches("vm2"));
    std::set<std::pair<uint32_t, uint64_t>> used;
    for (const std::vector<Packet>& some : arrived) {
        EXPECT_FALSE(some.empty());
        for (const Packet& esp : some)
            EXPECT_TRUE(used.emplace(Bytes(esp).u32(ipv4_header_size), iv_of(esp)).second);
    }
}

TEST(Threads, ProtectedTunnelsCarryBothWaysWhileTheyAreRekeyed) {
    carry_through_rekeys(Action::forward);
    carry_through_rekeys(Action::relay);
}

TEST(Threads, AFunctionServesItsRingAndItsControlCallsWhileTheHostRewritesItsMemory) {
    Located located("function");
    host::Enclave& enclave = *located.enclave;
    enclave.exchange("function_start", encode(function::Setup{"switch", 64, 3, imb_get_feature_flags()}));
    Shifting host(Packet(64, 2));
    std::vector<function::PacketVerdict> verdicts(host.slots.size());
    std::vector<function::BatchRequest> requests(host.slots.size());
    for (size_t i = 0; i < host.slots.size(); ++i) {
        requests[i] = {i, &host.slots[i], &verdicts[i], nullptr, 0, 1, static_cast<uint16_t>(i % 3)};
        host.ring.calls[i] = {0, 0, &requests[i], nullptr, &host.receipts[i]};
    }
    side_by_side(
        300,
        {[&] {
             EXPECT_EQ(enclave.call(enclave.find<decltype(function_process)>("function_process"), &requests[0]),
                       Status::ok);
             EXPECT_EQ(
                 enclave.exchange("function_query", encode(function::Query{function::QueryType::counters})).at(0),
                 '{');
             enclave.exchange("function_query", encode(function::Query{function::QueryType::flush}));
         },
         [&] { host.rewrite(); },
         [&] {
             EXPECT_EQ(enclave.call(enclave.find<decltype(function_serve)>("function_serve"), &host.ring, 4),
                       Status::ok);
         }});
    EXPECT_TRUE(host.served());
}

TEST(Threads, TwoCallersTakeTurnsInEnclaveIke) {
    End end{Plan(1)};
    const host::Enclave& enclave = end.ike->enclave();
    const Path path{end.plan.address, end.plan.rules.peer, ike::port, ike::port};
    const auto start_and_forget = [&] {
        Buffer reply(limits::call_size);
        const auto call = [&](const ike::Call& given) {
            Buffer message = encode(given);
            EXPECT_EQ(enclave.call(enclave.find<decltype(ike_call)>("ike_call"), message.data(), message.size(),
                                   reply.data()),
                      Status::ok);
            return decode<ike::Reply>(Reader(reply).get<Bytes>());
        };
        call({ike::Intent::forget, call({ike::Intent::start, 0, text_bytes(end.plan.rules.name), path}).sa});
    };
    side_by_side(50, {start_and_forget, start_and_forget});
}

}  // namespace
}  // namespace egw::test
