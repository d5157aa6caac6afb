// Trust rules 8 and 13, against a host that runs two enclaves for one stage of a chain.
#include "host/function_enclave.hh"
#include "network.hh"

namespace egw::test {
namespace {

using ike::ChainIntent;

class HostileChain : public testing::Test {
protected:
    HostileChain() {
        end.tenant.chains =
            ChainSection{{{"fw", title, 16, {host::parse_address("127.1.0.1"), 1, 7}, {}, secret}}, {{0, {0}}}};
        end.tenant.manifest.format = chains_format;
        ++end.tenant.manifest.serial;
        end.lose_agent();
        network.connect();
        for (host::FunctionEnclave* stage : {&busy, &idle}) stage->load(rules_that_pass_all());
    }

    Buffer rules_that_pass_all() const {
        const Buffer body = join(Digest{}, encode(uint32_t{0}));
        const Buffer manifest =
            encode(Manifest{chains_format, end.tenant.manifest.serial, 0, title, {}, {}, crypto::sha256(body)},
                   std::vector{measurement_of("function")});
        const function::RuleSet rules{
            end.tenant.claimed_key, {manifest, end.tenant.sign(manifest_label, manifest)}, false, body};
        return join(text_bytes(function::rule_set_label), encode(function::rule_set_format, rules));
    }

    // Has EnclaveIKE make a set of SAs through this enclave, and gives them to it and to EnclaveESP.
    std::vector<uint32_t> link(host::FunctionEnclave& stage) {
        const Buffer answer = stage.process_channel_message(end.ike->chain({ChainIntent::connect, "fw"}).message);
        stage.process_channel_message(end.ike->chain({ChainIntent::prove, "fw", 0, answer}).message);
        const ike::ChainReply made = end.ike->chain({ChainIntent::make_sas, "tunnel"});
        stage.process_channel_message(made.records.at(0).record);
        for (const Buffer& delivery : made.deliveries) end.esp->process_channel_message(delivery);
        return made.spis;
    }

    void command(const std::vector<uint32_t>& spis, SaCommandType what) {
        for (const uint32_t spi : spis) EXPECT_EQ(end.esp->control_sa({spi, what, 0, {}}), Status::ok);
    }

    // Whether a packet from the peer reaches vm1 through this enclave.
    bool carries(host::FunctionEnclave& stage) {
        const Packet plain = datagram("10.2.0.9", "10.1.0.11", 101);
        Packet packet = network.pass(network.two, plain).packet;
        const Slot slot{packet.data(), static_cast<uint32_t>(packet.size()), static_cast<uint32_t>(packet.size())};
        function::PacketVerdict verdict{};
        function::BatchRequest request{1000, &slot, &verdict, nullptr, 0, 1, 0};
        stage.process(request);
        return verdict.reason == function::Reason::ok &&
               end.vms["vm1"].esp->decapsulate(end.esp->decapsulate(packet).packet).packet.size() == plain.size();
    }

    // What EnclaveIKE signs of the stage.
    ike::StageStatus vouched() {
        const Digest nonce{++nonces};
        const Buffer esp_reply = end.esp->process_channel_message(end.ike->status({nonce}));
        const Buffer message = end.ike->status({nonce, false, esp_reply});
        Reader reader(Bytes(message).from(1));
        reader.get<EvidenceClaims>();
        Reader description(reader.get<Bytes>());
        description.get<ike::GatewayStatus>();
        return description.get<std::vector<ike::StageStatus>>().at(0);
    }

    const std::string title = "ratelimit fw";
    const Buffer secret = Buffer(32, 1);

    // With AES-CBC, a packet takes TFC padding through the stage.
    Network network{Plan(1).protect(Action::relay).esp("aes256-sha256-noesn"), Plan(2).esp("aes256-sha256-noesn")};
    End& end = network.one;
    host::FunctionEnclave busy{options(), {"ratelimit", 16}};
    host::FunctionEnclave idle{options(), {"ratelimit", 16}};
    uint8_t nonces = 0;
};

TEST_F(HostileChain, AnIdleEnclaveIsNotVouchedForWhileAnotherCanCarryTheTraffic) {
    const std::vector<uint32_t> through_busy = link(busy);
    command(through_busy, SaCommandType::send);
    const ike::StageStatus first = vouched();
    ASSERT_TRUE(first.sole && first.replacements == 0 && carries(busy));

    const std::vector<uint32_t> through_idle = link(idle);
    ASSERT_TRUE(carries(busy) && !carries(idle));
    const ike::StageStatus second = vouched();
    EXPECT_TRUE(second.enclave != first.enclave && second.replacements == 1 && !second.sole);

    // It does not help to stop using the first enclave's SAs while the tenant asks.
    command(through_idle, SaCommandType::send);
    command(through_busy, SaCommandType::stand_by);
    EXPECT_FALSE(vouched().sole);

    command(through_busy, SaCommandType::remove);
    EXPECT_TRUE(vouched().sole && carries(idle) && !carries(busy));
}

TEST_F(HostileChain, NorOnceEnclaveIkeHasForgottenTheOthersSas) {
    command(link(busy), SaCommandType::send);
    for (int count = 0; count < 3; ++count) link(idle);
    ASSERT_TRUE(carries(busy));
    EXPECT_FALSE(vouched().sole);
}

TEST_F(HostileChain, LendingTheTrafficToAnotherEnclaveBetweenTwoQuestionsIsCounted) {
    const std::vector<uint32_t> earlier = link(idle);
    const ike::StageStatus before = vouched();
    const std::vector<uint32_t> lent = link(busy);
    command(lent, SaCommandType::send);
    ASSERT_TRUE(carries(busy));
    command(lent, SaCommandType::remove);
    command(earlier, SaCommandType::remove);
    link(idle);
    const ike::StageStatus after = vouched();
    EXPECT_EQ(std::tuple(after.enclave, after.sole, after.replacements), std::tuple(before.enclave, true, 2U));
}

}  // namespace
}  // namespace egw::test
