// Chains of network functions on a tunnel's path: their section of the policy, what EnclaveIKE sends to their
// stages, and the ECall that serves them.
//
//   peer == EnclaveESP == stage == stage == EnclaveESP == endpoint
//              inward ->                      <- outward
//
// Each hop between these has a pair of SAs, in AES-256-GCM with ESN and no UDP. All of one tunnel's are made
// together, as a set.
#pragma once

#include "wire/address.hh"
#include "wire/channel.hh"

extern "C" {

// In EnclaveIKE. Takes an encoded ike::ChainCall, and gives an encoded ike::ChainReply.
uint32_t ike_chain(void* message, uint32_t size, void* reply_out);
}

namespace egw {

namespace limits {
constexpr size_t chain_length = 8;
constexpr size_t instances = 8;  // of one stage
constexpr size_t functions = 64;
constexpr size_t chained_tunnels = 256;
constexpr size_t chain_sa_sets = 4 * chained_tunnels;  // that a stage keeps: two for a tunnel, under two policies
}  // namespace limits

// Hops never leave the graph, which routes them by these addresses. A stage's instances have consecutive ones.
constexpr Address chain_ends_address{uint64_t{0x7f000001} << 32, 0, 4};

// The type of the SaExtensionData for an SA to a stage. Its content is the stage's FlowSplit.
constexpr uint32_t stage_sa_extension = 1;

// How a sender chooses among a stage's instances.
struct FlowSplit {
    Address first;
    uint32_t instances = 0;
    uint64_t seed = 0;  // secret, so that the choice shows nothing of a header

    auto fields() { return std::tie(first, instances, seed); }
};

struct FunctionRules {
    std::string name;
    std::string title;  // of its rule sets
    uint32_t capacity = 0;
    FlowSplit split;
    Digest
        rules{};  // a stage passes nothing under other rules. A client's stage gets zeros, and checks the version.
    Bytes secret;

    auto fields() { return std::tie(name, title, capacity, split, rules, secret); }
};

struct ChainRules {
    uint32_t tunnel = 0;           // index in TunnelSection::tunnels
    std::vector<uint32_t> stages;  // indexes in ChainSection::functions, from the peer's end

    auto fields() { return std::tie(tunnel, stages); }
};

struct ChainSection {
    std::vector<FunctionRules> functions;
    std::vector<ChainRules> tunnels;

    auto fields() { return std::tie(functions, tunnels); }
};

// The SAs between an instance and one of its neighbours. Both have this SPI.
struct HopSa {
    uint32_t spi = 0;
    Bytes inbound_keys;
    Bytes outbound_keys;

    auto fields() { return std::tie(spi, inbound_keys, outbound_keys); }
};

// What lies on one side of a stage: a HopSa for each instance there.
struct StageSide {
    FlowSplit split;
    std::vector<HopSa> hop_sas;

    auto fields() { return std::tie(split, hop_sas); }
};

// The content of EnclaveIKE's records to a stage: its place, and its SAs for one tunnel. What arrives on one side
// leaves by the other.
struct StageSaUpdate {
    FunctionRules function;
    uint32_t instance = 0;
    std::string tunnel;
    std::array<StageSide, 2> sides;

    auto fields() { return std::tie(function, instance, tunnel, sides); }
};

}  // namespace egw

namespace egw::ike {

// Each instance of a stage has a channel of its own, which a new policy ends.
enum class ChainIntent : uint8_t {
    connect,   // a hello for the instance of the function `name`
    prove,     // given its answer
    make_sas,  // a new set for the tunnel `name`, all of whose stages are connected
};

struct ChainCall {
    ChainIntent intent = ChainIntent::connect;
    std::string name;
    uint32_t instance = 0;
    Bytes answer{};

    auto fields() { return std::tie(intent, name, instance, answer); }
};

struct StageRecord {
    std::string function;
    uint32_t instance = 0;
    Buffer record;

    auto fields() { return std::tie(function, instance, record); }
};

// The feature's part of the gateway's status is a list of these.
struct StageStatus {
    std::string function;
    uint32_t instance = 0;
    EnclaveId enclave = 0;      // the last that was given SAs; 0 for none
    uint32_t replacements = 0;  // how often that has been another than the time before
    bool sole = false;          // EnclaveESP has no SA that could lead through another

    auto fields() { return std::tie(function, instance, enclave, replacements, sole); }
};

struct ChainReply {
    Buffer message;  // for the instance
    std::vector<StageRecord> records;
    std::vector<Buffer> deliveries;  // for EnclaveESP, where each is named by its SPI as a Child SA is
    std::vector<uint32_t> spis;

    auto fields() { return std::tie(message, records, deliveries, spis); }
};

}  // namespace egw::ike
