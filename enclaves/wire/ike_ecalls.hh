// The whole interface of EnclaveIKE, as in ike/ike.edl. Each call returns a Status.
//
// It offers no cipher, PRF or key exchange (trust rule 1). The host says what it wants done and hands over
// what has arrived; the enclave chooses every payload, nonce, IV, SPI and message ID.
#pragma once

#include "wire/child.hh"
#include "wire/clients.hh"
#include "wire/ike/message.hh"

// `reply_out` is limits::call_size bytes of host memory. It gets a 32-bit big-endian size, then the reply.
extern "C" {

// Once, before any other.
uint32_t ike_start(void* protection_out);

// Takes any message of wire/tenancy.hh, or the tenant's next on the attested channel.
uint32_t ike_provision(void* message, uint32_t size, void* reply_out);

// With no message, gives a hello for EnclaveESP. With its answer, gives an encoded ike::Pairing.
// A new policy needs a new pairing. Here `reply_out` is limits::pairing_size bytes.
uint32_t ike_pair(void* message, uint32_t size, void* reply_out);

// Takes an encoded ike::Call, and gives an encoded ike::Reply.
uint32_t ike_call(void* message, uint32_t size, void* reply_out);

// Takes an encoded ike::LinkCall, and gives an encoded ike::LinkReply.
uint32_t ike_link(void* message, uint32_t size, void* reply_out);

// Takes an encoded ike::ChainCall, and gives an encoded ike::ChainReply.
uint32_t ike_chain(void* message, uint32_t size, void* reply_out);

// Takes an encoded ike::ClientCall, and gives an encoded ike::ClientReply.
uint32_t ike_client(void* message, uint32_t size, void* reply_out);

// Writes the most heap that it has used, as a uint64_t; 0 where that is not known.
uint32_t ike_peak_heap(void* size_out);
}

namespace egw::ike {

// For EnclaveESP, in this order. It opens no other record before the roll.
struct Pairing {
    Buffer proof;
    Buffer roll;

    auto fields() { return std::tie(proof, roll); }
};

enum class Intent : uint8_t {
    receive,       // `data` is a message
    start,         // `data` is the tunnel's name
    retry,         // IKE_SA_INIT again, with `data` as its cookie and `group`
    create_child,  // for `local` and `remote`, as far as the policy allows them
    rekey_child,
    delete_child,
    rekey,
    close,
    probe,
    forget,  // at once, and with no word to the peer
    review,  // fails if a new policy has disallowed the SA, which can then only be closed
};

struct Call {
    Intent intent = Intent::receive;
    uint64_t sa = 0;  // our SPI; 0 to start, and for a peer's IKE_SA_INIT
    Bytes data;
    Path path;          // in IKE_SA_INIT, the message's own; later, where a new Child SA's packets go
    uint32_t mtu = 0;   // of that path
    uint64_t time = 0;  // seconds since 1970, for certificates
    Bytes sealed_key;   // the SA's SK_d, as an earlier Reply gave it
    uint32_t child = 0;
    uint16_t group = 0;  // the one that the peer asked for, or 0
    Selectors local;
    Selectors remote;

    auto fields() { return std::tie(intent, sa, data, path, mtu, time, sealed_key, child, group, local, remote); }
};

enum class Reception : uint8_t {
    ignored,
    fragment,  // authentic, and kept until the rest arrive
    repeated,  // the last request again: send its response again
    request,
    response,
};

// Why an exchange failed, and what Failure::detail then holds.
enum class Fault : uint8_t {
    refused_by_peer,      // the notify's data
    collision,            // with another exchange; it passes
    malformed,            //
    critical_payload,     // its type
    no_proposal,          // the peer's SA payload
    bad_choice,           // the same
    other_group,          // the one that we ask for; the peer will try again
    group_not_allowed,    // the one that the peer asks for
    bad_key_share,        //
    selectors,            // the peer's local and remote Selectors, encoded
    widened_selectors,    // the same
    too_many_children,    //
    unknown_identity,     // the ID payload
    not_our_identity,     // the ID payload that the peer wants of us
    wrong_method,         // the AUTH payload's method, or nothing if the peer wants EAP
    wrong_shared_key,     //
    no_signature_hash,    // the peer lacks RFC 7427, or any hash for our key
    bad_certificate,      // the library's reason
    identity_not_listed,  // the ID payload, which the certificate lacks
    bad_signature,        //
    disallowed,           // by a new policy
};

struct Failure {
    Fault fault = Fault::malformed;
    NotifyType notify = NotifyType::invalid_syntax;  // that we sent, or got
    Buffer detail;

    auto fields() { return std::tie(fault, notify, detail); }
};

// An IKE SA that is ready for use: authenticated, or made by a rekey.
struct NewSa {
    uint64_t sa = 0;
    Proposal suite;
    Buffer sealed_key;
    bool initial_contact = false;

    auto fields() { return std::tie(sa, suite, sealed_key, initial_contact); }
};

// A record that only this endpoint can open.
struct Share {
    std::string endpoint;
    Buffer record;

    auto fields() { return std::tie(endpoint, record); }
};

struct NewChild {
    uint32_t child = 0;
    uint32_t replaces = 0;
    Proposal suite;
    Selectors local;
    Selectors remote;
    Buffer delivery;            // a record that only the paired EnclaveESP can open
    std::vector<Share> shares;  // to forward: the inbound SA, for each endpoint that is linked

    auto fields() { return std::tie(child, replaces, suite, local, remote, delivery, shares); }
};

struct Reply {
    Reception reception = Reception::ignored;
    uint64_t sa = 0;
    std::vector<Buffer> messages;  // to send: a request, or a request's response, whole or in fragments
    std::string tunnel;            // in IKE_AUTH, once it is known
    bool local_nat = false;        // in IKE_SA_INIT (RFC 7296 2.23)
    bool remote_nat = false;
    uint32_t offered_child = 0;  // the Child SA that our request asks for
    std::optional<NewSa> new_sa;
    std::optional<NewChild> new_child;
    bool redundant = false;  // both ends rekeyed at once, and what our request made is the one to delete
    std::vector<uint32_t> deleted_children;
    bool closed = false;  // the SA now only recognises a repeated request
    std::optional<Failure> failure;
    bool about_child = false;  // the exchange got as far as a Child SA

    auto fields() {
        return std::tie(reception, sa, messages, tunnel, local_nat, remote_nat, offered_child, new_sa, new_child,
                        redundant, deleted_children, closed, failure, about_child);
    }
};

// A link is the attested channel to one endpoint. A hop is the pair of SAs between that endpoint and EnclaveESP,
// for one tunnel. Both have the same SPI, which names the hop as it would a Child SA.
enum class LinkIntent : uint8_t {
    call,     // a hello. The channel that there is stays until another is answered.
    receive,  // `data` is the endpoint's message
    new_hop,  // `data` is the tunnel's name
    probe,    // a record, which tells the endpoint to `keep` only these SAs
    hang_up,
};

struct LinkCall {
    LinkIntent intent = LinkIntent::call;
    std::string endpoint;
    Bytes data;
    Address local;  // ours, and the MTU, on the way to the endpoint
    uint32_t mtu = 0;
    std::optional<std::vector<uint32_t>> keep;

    auto fields() { return std::tie(intent, endpoint, data, local, mtu, keep); }
};

struct LinkReply {
    Buffer message;                        // for the endpoint
    std::optional<uint64_t> acknowledged;  // its last record; 0 when it has taken the proof
    uint32_t hop = 0;
    Buffer delivery;  // of that hop, for EnclaveESP

    auto fields() { return std::tie(message, acknowledged, hop, delivery); }
};

// Each instance of a stage has a channel of its own, which a new policy ends. wire/chain.hh describes a course.
enum class ChainIntent : uint8_t {
    call,   // a hello for the instance of the function `name`
    prove,  // given its answer
    lay,    // a new course for the tunnel `name`, all of whose stages have been proved to
};

struct ChainCall {
    ChainIntent intent = ChainIntent::call;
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

struct ChainReply {
    Buffer message;  // for the instance
    std::vector<StageRecord> records;
    std::vector<Buffer> deliveries;  // for EnclaveESP, where each is named by its SPI as a Child SA is
    std::vector<uint32_t> spis;

    auto fields() { return std::tie(message, records, deliveries, spis); }
};

// wire/clients.hh describes a client's session.
enum class ClientIntent : uint8_t {
    receive,  // `data` is its message
    review,   // a Notice, by the policy in force and the time
    bereave,  // the same, now that its SAs have gone
    forget,
};

struct ClientCall {
    ClientIntent intent = ClientIntent::receive;
    uint64_t session = 0;
    Bytes data;
    Path path;  // these three as in a Call
    uint32_t mtu = 0;
    uint64_t time = 0;

    auto fields() { return std::tie(intent, session, data, path, mtu, time); }
};

struct ClientReply {
    Buffer message;                // for the client
    std::optional<Notice> notice;  // that is in it. The rest come only with one.
    Buffer delivery;               // of its SAs, for EnclaveESP
    ClientId client = 0;
    std::string member;
    Plea plea;  // its last

    auto fields() { return std::tie(message, notice, delivery, client, member, plea); }
};

}  // namespace egw::ike
