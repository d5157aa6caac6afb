// The whole interface of a network function's enclave, as in function/function.edl. Each call returns a Status.
// Every pointer is to host memory. Messages and `reply_out` are as in wire/ike_ecalls.hh.
#pragma once

#include "wire/batch.hh"
#include "wire/channel.hh"

extern "C" {

// Once, before any other. Takes an encoded function::Setup, and gives its Protection.
uint32_t function_start(void* message, uint32_t size, void* reply_out);

// Serves one function::BatchRequest.
uint32_t function_process(void* batch_request);

// Does the same for each call in a Ring, whose `slots` is the BatchRequest. It ends as esp_serve does.
uint32_t function_serve(void* ring, uint64_t max_idle_polls);

// Says how many outputs the element now has. Rules that name another are refused.
uint32_t function_set_outputs(uint32_t outputs);

// Takes an optional 16-bit number, and then a stored function::RuleSet. With the number it is a dry run, which
// only says whether the rules would be accepted with so many outputs.
uint32_t function_load(void* message, uint32_t size, void* reply_out);

// As ike_provision, for a function that stands alone. Its record holds function::Provisions.
uint32_t function_provision(void* message, uint32_t size, void* reply_out);

// As esp_channel_message, for a stage of a chain. A record holds StageSaUpdate, features/chains/messages.hh.
uint32_t function_channel_message(void* message, uint32_t size, void* reply_out);

// Takes a function::Query, and gives the answer.
uint32_t function_query(void* message, uint32_t size, void* reply_out);

// Takes lines of a TLS key log, for the IDS. If one is malformed, it takes none.
uint32_t function_add_keys(void* message, uint32_t size, void* reply_out);

// An upgrade. The old enclave's first call has no message. From then on, each is given the other's last reply,
// until the new one's is empty. function/migration.hh has the steps.
uint32_t function_export_state(void* message, uint32_t size, void* reply_out);
uint32_t function_import_state(void* message, uint32_t size, void* reply_out);

// Writes the most heap that it has used, as a uint64_t; 0 where that is not known.
uint32_t function_peak_heap(void* size_out);
}

namespace egw::limits {

constexpr size_t usual_entries = 65536;  // what the smaller image holds, where a heap cannot grow
constexpr size_t entries = 1 << 20;
constexpr size_t function_ports = 64;
constexpr size_t rule_set_size = 64 << 20;
constexpr size_t report_size = 512 << 10;  // at most; it holds any function's counters
constexpr size_t macsec_growth = 32;

}  // namespace egw::limits

namespace egw::function {

struct Setup {
    std::string kind;
    uint32_t capacity = limits::usual_entries;  // of each table that packets fill
    uint16_t outputs = 1;
    uint64_t cpu_features = 0;  // as for esp_start

    auto fields() { return std::tie(kind, capacity, outputs, cpu_features); }
};

// docs/functions.md describes each. The names below are public, in this order.
enum class Reason : uint8_t {
    ok,
    bad_buffer,
    no_rules,
    unknown_sa,
    replay,
    authentication,
    refused,  // stands for any of the rest, once the function's rules are secret
    enclave_failed,
    malformed,
    denied,
    invalid,
    blocked,
    over_limit,
    no_route,
    time_exceeded,
    filtered,
    exhausted,
    no_room,
};

inline constexpr const char* reason_names[] = {
    "ok",         "bad_buffer",     "no_rules",      "unknown_sa", "replay",    "authentication",
    "refused",    "enclave_failed", "malformed",     "denied",     "invalid",   "blocked",
    "over_limit", "no_route",       "time_exceeded", "filtered",   "exhausted", "no_room",
};
constexpr size_t reason_count = sizeof reason_names / sizeof reason_names[0];
static_assert(reason_count == static_cast<size_t>(Reason::no_room) + 1);

// In place of an output: all but the one that the packet came in by; or those of its copies in `copies_out`.
constexpr uint8_t flooded = 0xff, copied = 0xfe;

// Or it is left as it was, for the host to offer again. It may have one copy: the part of it that can pass now.
// The IDS defers a packet only if the batch has room for copies.
constexpr uint8_t deferred = 0xfd;

// What became of one packet. One that is rejected is left as it was.
struct PacketVerdict {
    uint32_t gateway;  // the next hop's IPv4 address, or 0
    uint16_t size;     // of the result; or how many copies were made
    uint8_t output;
    Reason reason;
};

// One batch. `copies_out` takes copies that differ for each output: in order, each a CopyHeader and then its bytes.
struct BatchRequest {
    uint64_t time;  // nanoseconds since 1970
    const Slot* slots;
    PacketVerdict* verdicts_out;
    uint8_t* copies_out;
    uint32_t copies_size;
    uint16_t count;
    uint16_t input;
};

struct CopyHeader {
    uint16_t output;
    uint16_t size;
};

constexpr std::string_view rule_set_label = "enclavegw rule set\n";
constexpr uint16_t rule_set_format = 1;

// The stored form of a function's rules, after its label and its 16-bit format. The manifest's `gateway` is the
// rules' title: the kind, a space and a name. Its `serial` is their version, and `rules` is the SHA-256 of the
// plain body: 32 bytes of salt, and then what the function's own header describes.
struct RuleSet {
    PublicKey tenant{};
    Signed manifest;
    bool encrypted = false;  // by AES-256-GCM, with a zero nonce and the key  HMAC(secret, "rules" | that digest)
    Bytes body;

    auto fields() { return std::tie(tenant, manifest, encrypted, body); }
};

// The secret is for one title. The body is that of the manifest in the tenant's hello.
struct Provisions {
    Bytes secret;
    Bytes body;

    auto fields() { return std::tie(secret, body); }
};

// All but `status` and `report` are refused once the function has a secret.
enum class QueryType : uint8_t {
    status,    // JSON
    alerts,    // lines of JSON
    counters,  // JSON
    flush,     // empties the tables
    report,    // a 32-byte salt, then a ReportContent under AES-256-GCM with a zero nonce, the query's nonce as
               // associated data, and the key  HMAC(secret, "report" | salt)
};

// Only the tenant can ask for a report, and its size is the tenant's choice, whatever it holds (trust rule 8).
struct ReportRequest {
    uint64_t next_alert = 0;  // the first that is wanted; as many follow as fit
    uint32_t size = 0;
    bool with_counters = false;

    auto fields() { return std::tie(next_alert, size, with_counters); }
};

struct Query {
    QueryType type = QueryType::status;
    uint64_t next_alert = 0;  // for `alerts`, the first that is wanted
    Digest nonce{};
    Buffer request{};  // a ReportRequest under AES-256-GCM, with a zero nonce and the key  HMAC(secret, "query" |
                       // nonce)

    auto fields() { return std::tie(type, next_alert, nonce, request); }
};

}  // namespace egw::function
