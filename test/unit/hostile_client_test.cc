// A client's enclave under trust rules 3 and 7: any pointer, and any call before its admission.
#include <intel-ipsec-mb.h>

#include "features/clients/enclave_messages.hh"
#include "ike/tenant.hh"

namespace egw::test {
namespace {

class HostileClient : public testing::Test {
protected:
    Status call(const char* name, Bytes message) {
        return status_of([&] { located.enclave->exchange(name, message); });
    }
    Status start(bool endpoint) {
        return call("client_start", encode(client::Setup{endpoint, {}, imb_get_feature_flags()}));
    }
    Status process(void* given) {
        return located.enclave->call(located.enclave->find<decltype(client_process)>("client_process"), given);
    }

    Located located{"programs/tun", "client"};
    Packet packet = datagram();
    Slot slot{packet.data(), 100, 100};
    Buffer output_type = Buffer(client::output_size);
    client::Result result;
    client::BatchRequest good{0, &slot, output_type.data(), &result, 1, 1};
};

TEST_F(HostileClient, EveryPointerAndCountIsChecked) {
    ASSERT_EQ(start(false), Status::ok);
    for (void* bad : located.bad_pointers()) {
        client::BatchRequest requests[] = {good, good, good, good};
        requests[0].slots = static_cast<Slot*>(bad);
        requests[1].items_out = static_cast<uint8_t*>(bad);
        requests[2].result_out = static_cast<client::Result*>(bad);
        requests[3].count = limits::batch + 1;
        for (client::BatchRequest& batch_request : requests)
            EXPECT_EQ(process(&batch_request), Status::bad_argument);
        EXPECT_EQ(process(bad), Status::bad_argument);
        for (const Slot& hostile : {Slot{static_cast<uint8_t*>(bad), 100, 100}, Slot{packet.data(), 0, 100},
                                    Slot{packet.data(), ~0U, 100}}) {
            slot = hostile;
            good.plain ^= 1;
            ASSERT_EQ(process(&good), Status::ok);
            EXPECT_EQ(std::pair(result.refused, result.size), std::pair(1U, 0U));
        }
    }
}

TEST_F(HostileClient, UntilItIsAdmittedItSendsNothingAndCallsNobody) {
    EXPECT_EQ(process(&good), Status::wrong_state);
    ASSERT_EQ(start(false), Status::ok);
    EXPECT_EQ(start(true), Status::wrong_state);
    ASSERT_EQ(process(&good), Status::ok);
    EXPECT_EQ(std::pair(result.refused, result.size), std::pair(1U, 0U));
    for (uint8_t intent = 0; intent < 16; ++intent)
        EXPECT_EQ(call("client_call", encode(client::Call{client::Intent{intent}, {}})), Status::no_policy);
    EXPECT_EQ(call("client_channel_message", Tenant().hello({})), Status::wrong_role);
}

TEST_F(HostileClient, AnEndpointIsNeverAClient) {
    ASSERT_EQ(start(true), Status::ok);
    EXPECT_EQ(call("client_call", encode(client::Call())), Status::wrong_role);
}

}  // namespace
}  // namespace egw::test
