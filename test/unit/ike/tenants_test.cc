// Many tenants in one process, all with the same gateway name, addresses, subnets and pre-shared key.
#include "network.hh"

namespace egw::test {
namespace {

TEST(ManyTenants, NothingOfOneIsAcceptedByAnothersEnclaves) {
    constexpr size_t count = 32;
    struct Belongings {
        Packet from_peer;
        Packet from_vm;
        Buffer hello;
        Buffer sealed_state;
        ike::EndpointReply hop;
    };
    std::deque<Network> tenants;
    std::vector<Belongings> belongings;
    for (size_t i = 0; i < count; ++i) {
        Network& own = tenants.emplace_back(Plan(1).protect(Action::forward, 1));
        End& end = own.one;
        end.tenant.seal = true;
        const Buffer sealed = end.tenant.provision(*end.ike, end.plan.policy());
        pair(*end.ike, *end.esp);
        own.connect();
        belongings.push_back({own.two.esp->encapsulate(datagram("10.2.0.9", "10.1.0.11")).packet,
                              end.vms["vm1"].esp->encapsulate(datagram("10.1.0.11", "10.2.0.9")).packet,
                              end.tenant.hello(end.plan.policy()), sealed,
                              end.ike->endpoint({ike::EndpointIntent::new_hop,
                                                 "vm1",
                                                 text_bytes(end.plan.rules.name),
                                                 host::parse_address("10.1.0.1"),
                                                 1500,
                                                 {}})});
    }

    for (size_t i = 0; i < count; ++i) {
        End& end = tenants[i].one;
        Gateway& vm = *end.vms["vm1"].esp;
        const agent::IkeSa& sa = *end.tunnel().sessions().front().active();
        for (size_t other = 0; other < count; ++other) {
            if (other == i) continue;
            const Belongings& theirs = belongings[other];
            for (Packet packet : {theirs.from_peer, theirs.from_vm}) {
                EXPECT_EQ(end.esp->decapsulate(packet).verdict, Verdict::unknown_spi);
                MutableBytes(packet).set_u32(packet[9] == 50 ? 20 : 28, end.children().at(0).spi);
                EXPECT_EQ(end.esp->decapsulate(packet).verdict, Verdict::authentication);
                EXPECT_EQ(vm.decapsulate(packet).verdict, Verdict::authentication);
            }
            EXPECT_EQ(status_of([&] { end.esp->process_channel_message(theirs.hop.delivery); }),
                      Status::bad_record);
            EXPECT_EQ(status_of([&] { vm.process_channel_message(theirs.hop.message); }), Status::bad_record);
            EXPECT_EQ(status_of([&] { end.ike->provision(theirs.hello); }), Status::wrong_tenant);
            EXPECT_EQ(status_of([&] { vm.provision(theirs.hello); }), Status::wrong_tenant);
            EXPECT_EQ(status_of([&] { end.ike->provision(theirs.sealed_state); }), Status::has_policy);
        }

        // These cost a key exchange each, so only the neighbour's are tried.
        Network& neighbour = tenants[(i + 1) % count];
        EXPECT_EQ(status_of([&] { pair(*neighbour.one.ike, *end.esp); }), Status::wrong_tenant);
        tenants[i].rekey(tenants[i].two, false);
        ike::Call call;
        call.sa = sa.spi;
        call.data = tenants[i].flying.front().datagram.message;
        call.wrapped_key = neighbour.one.tunnel().sessions().front().active()->wrapped_key;
        EXPECT_EQ(status_of([&] { end.ike->call(call); }), Status::bad_wrapped_key);
        EXPECT_TRUE(tenants[i].reaches("vm1"));
    }
}

}  // namespace
}  // namespace egw::test
