// Traffic selectors, proposals and key shares, by themselves.
#include <random>

#include "host/text.hh"
#include "machine/explain.hh"
#include "tenant.hh"
#include "wire/ike/selectors.hh"

namespace egw::test {
namespace {

using host::parse_hex;
using host::parse_selectors;
using host::to_text;

Buffer ipv4_range(uint32_t first, uint32_t last) {
    return join(parse_hex("01000000 07 00 0010 0000 ffff"), encode(first, last));
}

TEST(IkeSelectors, ARangeBecomesExactlyTheAddressesInIt) {
    EXPECT_EQ(to_text(ike::read_selectors(ipv4_range(0, 0xffffffff))), "0.0.0.0/0");
    EXPECT_EQ(to_text(ike::read_selectors(ipv4_range(0xfffffffd, 0xffffffff))),
              "255.255.255.253/32 255.255.255.254/31");
    EXPECT_EQ(to_text(ike::read_selectors(ipv4_range(5, 4))), "nothing");
    std::minstd_rand random(1);
    for (int round = 0; round < 200; ++round) {
        const uint32_t first = random() % 300;
        const uint32_t last = random() % 300;
        const Selectors prefixes = ike::read_selectors(ipv4_range(first, last));
        for (uint64_t number = 0; number < 310; ++number) {
            const Selectors host{{{number << 32, 0, 4}, 32}};
            ASSERT_EQ(ike::all_within(host, prefixes), number >= first && number <= last) << first << "-" << last;
        }
    }
}

TEST(IkeSelectors, WhatIsWrittenIsReadBack) {
    const Selectors written = parse_selectors("10.1.0.0/16 ::/0 fd00::1[tcp/443] 0.0.0.0/0[udp/5000-5100]");
    EXPECT_EQ(to_text(ike::read_selectors(ike::write_selectors(written))), to_text(written));
}

TEST(IkeSelectors, NarrowingKeepsWhatBothAllow) {
    const auto narrowed = [](const char* offered, const char* allowed) {
        return to_text(ike::narrow(parse_selectors(offered), parse_selectors(allowed)));
    };
    EXPECT_EQ(narrowed("10.1.0.7[tcp/80] 10.0.0.0/8", "10.1.0.0/16"), "10.1.0.0/16");
    EXPECT_EQ(narrowed("10.1.2.0/24[tcp/1-100]", "10.1.0.0/16[tcp/80-443]"), "10.1.2.0/24[tcp/80-100]");
    EXPECT_EQ(narrowed("10.1.0.0/16[udp]", "10.1.0.0/16[tcp]"), "nothing");
    EXPECT_EQ(narrowed("::/0", "0.0.0.0/0"), "nothing");
}

TEST(IkeProposals, AnUnknownTypeSpoilsAProposalAndAnUnknownAttributeATransform) {
    const auto chosen = [](const char* payload) {
        const auto choice = ike::choose(proposals("aes128gcm16-noesn"), ike::read_offers(parse_hex(payload)),
                                        ike::Protocol::esp, 4, 0);
        return choice ? agent::to_text(choice->transforms) : "none";
    };
    EXPECT_EQ(chosen("0000 0020 01030402 00001234 0300000c 01000014 800e0080 00000008 05000000"),
              "aes128gcm16-noesn");
    EXPECT_EQ(chosen("0000 0028 01030403 00001234 0300000c 01000014 800e0080 03000008 05000000 00000008 63000001"),
              "none");
    EXPECT_EQ(chosen("0000 0024 01030402 00001234 03000010 01000014 800e0080 80630001 00000008 05000000"), "none");
    EXPECT_EQ(chosen("0000 0018 01030401 00001234 0000000c 01000014 800e0080"), "none");
}

TEST(IkeProposals, AResponderMustChooseOneOfEachType) {
    const auto accepted = [](const char* answer) {
        const Buffer payload = ike::write_offers(ike::offers_of(proposals(answer), ike::Protocol::esp, 0x1234, 4));
        return ike::check_choice(proposals("aes128-aes256-sha256-noesn"), payload, ike::Protocol::esp, 4)
            .has_value();
    };
    EXPECT_TRUE(accepted("aes256-sha256-noesn"));
    EXPECT_FALSE(accepted("aes128-aes256-sha256-noesn"));
    EXPECT_FALSE(accepted("aes256-sha256-noesn, aes128-sha256-noesn"));
    EXPECT_FALSE(accepted("aes256-noesn"));
    EXPECT_FALSE(accepted("aes256-sha256-esn"));
}

TEST(KeyExchange, ValuesAndSecretsThatStartWithZeroKeepTheirWidth) {
    for (const auto& [group, width, secret_width] :
         {std::tuple("modp_2048", 256, 256), {"P-256", 64, 32}, {"P-521", 132, 66}}) {
        bool zero_value = false;
        bool zero_secret = false;
        for (int tries = 0; tries < 10000 && !(zero_value && zero_secret); ++tries) {
            const auto initiator = crypto::make_key_exchange(group);
            const Buffer value = initiator->initiate();
            const auto [response, secret] = present(crypto::make_key_exchange(group)->respond(value));
            ASSERT_EQ(value.size(), width);
            ASSERT_EQ(secret.size(), secret_width);
            if (value[0] != 0 && secret[0] != 0) continue;
            ASSERT_EQ(initiator->complete(response), secret);
            zero_value = zero_value || value[0] == 0;
            zero_secret = zero_secret || secret[0] == 0;
        }
        EXPECT_TRUE(zero_value && zero_secret) << group;
    }
}

TEST(KeyExchange, AValueOfAnotherWidthIsRefusedInBothRoles) {
    for (const ike::Algorithm& group : ike::algorithms) {
        if (group.transform.type != ike::TransformType::group) continue;
        const auto initiator = crypto::make_key_exchange(group.library);
        const Buffer value = initiator->initiate();
        EXPECT_EQ(value.size(), group.size);
        EXPECT_FALSE(crypto::make_key_exchange(group.library)->respond(Bytes(value).from(1))) << group.name;
        EXPECT_FALSE(initiator->complete(join(Buffer(1), value))) << group.name;
    }
}

}  // namespace
}  // namespace egw::test
