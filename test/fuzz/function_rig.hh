// A network function's enclave, and a tenant who will sign any rules for it.
#pragma once

#include <intel-ipsec-mb.h>

#include "../unit/ike/tenant.hh"
#include "wire/function_ecalls.hh"

namespace egw::fuzz {

struct FunctionRig {
    static constexpr uint32_t capacity = 64;  // so that tables fill

    explicit FunctionRig(const std::string& kind, uint32_t entries = capacity) : title(kind + " rules") {
        enclave.exchange("function_start", encode(function::Setup{kind, entries, 8, imb_get_feature_flags()}));
    }

    // For function_load.
    static Buffer signed_rules(const test::Tenant& tenant, const std::string& title, uint64_t version,
                               Bytes rules) {
        const Buffer body = join(Digest{}, rules);
        const Buffer manifest = encode(Manifest{chains_format, version, 0, title, {}, {}, crypto::sha256(body)},
                                       std::vector{test::measurement_of("function")});
        const function::RuleSet set{
            tenant.claimed_key, {manifest, tenant.sign(manifest_label, manifest)}, false, body};
        return join(encode(false), text_bytes(function::rule_set_label), encode(function::rule_set_format, set));
    }

    Status load(const test::Tenant& tenant, Bytes rules) {
        return test::status_of(
            [&] { enclave.exchange("function_load", signed_rules(tenant, title, ++version, rules)); });
    }

    // Gives those that pass, as they leave.
    std::vector<Buffer> process(std::vector<Buffer> packets, uint16_t input = 0) {
        static Buffer copies(1 << 20);
        packets.resize(std::min(packets.size(), limits::batch));
        const std::vector<Slot> slots = test::slots_for(packets);
        std::vector<function::PacketVerdict> verdicts(slots.size());
        function::BatchRequest batch_request{time,          slots.data(), verdicts.data(),
                                             copies.data(), 1 << 20,      static_cast<uint16_t>(slots.size()),
                                             input};
        std::vector<Buffer> passed;
        if (enclave.call(enclave.find<decltype(function_process)>("function_process"), &batch_request) !=
            Status::ok)
            return passed;
        for (size_t i = 0; i < slots.size(); ++i) {
            if (verdicts[i].reason == function::Reason::ok && verdicts[i].output != function::copied &&
                verdicts[i].output != function::deferred)
                passed.push_back(copy_of(Bytes(packets[i]).first(verdicts[i].size)));
        }
        return passed;
    }

    host::Enclave enclave{"function", test::options()};
    std::string title;
    uint64_t version = 0;
    uint64_t time = 1'800'000'000'000'000'000;
};

}  // namespace egw::fuzz
