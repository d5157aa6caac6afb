// The whole interface of a client's or a program's enclave, as in client/client.edl. Each call returns a Status.
// Every pointer is to host memory. Messages and `reply_out` are as in wire/ike_ecalls.hh.
#pragma once

#include "features/clients/messages.hh"
#include "wire/batch.hh"

extern "C" {

// Once, before any other. Takes an encoded client::Setup, and gives its Protection.
uint32_t client_start(void* message, uint32_t size, void* reply_out);

// As ike_provision. The record for a client holds an Admission, client/chain.hh. That for an endpoint holds the
// program's arguments if the policy fixes them, and otherwise nothing.
uint32_t client_provision(void* message, uint32_t size, void* reply_out);

// As esp_channel_message, for an endpoint.
uint32_t client_channel_message(void* message, uint32_t size, void* reply_out);

// For a client. Takes an encoded client::Call, and gives an encoded client::Reply.
uint32_t client_call(void* message, uint32_t size, void* reply_out);

// Serves one client::BatchRequest: it takes the packets, lets the program run, and hands out what is to leave.
uint32_t client_process(void* batch_request);
}

namespace egw::client {

struct Setup {
    bool endpoint = false;  // of a tenant's VM, for life; or else a client
    std::vector<std::string> arguments;
    uint64_t cpu_features = 0;  // as for esp_start

    auto fields() { return std::tie(endpoint, arguments, cpu_features); }
};

enum class Intent : uint8_t {
    connect,            // a hello for a new session; the current one stays until the new one has its LeaseReply
    receive_handshake,  // `data` is the gateway's message in the new session
    receive,            // `data` is its message in the current session
    keepalive,          // a LeaseRequest
    leave,              // a LeaseRequest that ends the lease, if it is sent before a later one
    configure,          // `data` is an encoded Configuration, which becomes the one to activate
    connect_stage,      // a hello for that configuration's next stage
    prove_stage,        // `data` is that stage's answer
    activate_chain,     // once all stages are connected: a record for each, and the configuration is in force
};

struct Call {
    Intent intent = Intent::connect;
    Bytes data;

    auto fields() { return std::tie(intent, data); }
};

struct Reply {
    std::vector<Buffer> messages;
    std::optional<LeaseReply> lease_reply;
    uint32_t mtu = 0;      // of inner packets, if it has an SA
    uint64_t version = 0;  // in force

    auto fields() { return std::tie(messages, lease_reply, mtu, version); }
};

// The signed part of what an administrator publishes. The manifest's `serial` is its version, `gateway` is the
// application's name, an @ and the gateway's, and `ike_measurements` are the application's own. `rules` is the
// SHA-256 of the plan: a Plan, and then what only the tools read.
struct Configuration {
    Signed manifest;
    Bytes plan;

    auto fields() { return std::tie(manifest, plan); }
};

struct PlannedStage {
    std::string name;
    std::string title;  // of its rule sets. Its secret is  HMAC(the application's secret, title).
    uint32_t capacity = 0;
    Address address;

    auto fields() { return std::tie(name, title, capacity, address); }
};

struct Plan {
    std::vector<PlannedStage> stages;  // from the client's end
    bool inspect_once = false;

    auto fields() { return std::tie(stages, inspect_once); }
};

// A packet is ESP, to or from the gateway or a stage; or plain, to or from a TUN device. The rest is the program's
// text.
enum class OutputType : uint8_t { esp, plaintext, standard_output, standard_error };

constexpr size_t output_size = 256 << 10;
constexpr uint32_t still_running = ~uint32_t{0}, no_wake = ~uint32_t{0};

struct Result {
    uint32_t size = 0;  // of the output: for each item its OutputType, a 16-bit big-endian size, and its bytes
    uint32_t wake_in = no_wake;  // milliseconds until it wants another call
    uint32_t exit_status = still_running;
    uint32_t refused = 0;  // packets; it never says why
};

struct BatchRequest {
    uint64_t time;  // milliseconds, from any start
    const Slot* slots;
    uint8_t* items_out;  // output_size bytes
    Result* result_out;
    uint32_t count;
    uint32_t plain;  // whether the slots are
};

}  // namespace egw::client
