// The ECalls of EnclaveIKE's core. images/ike.edl also lists those of its features. Each returns a Status.
//
// It offers no cipher, PRF or key exchange (trust rule 1). The host says what it wants done and hands over
// what has arrived; the enclave chooses every payload, nonce, IV, SPI and message ID.
#pragma once

#include "wire/channel.hh"
#include "wire/child.hh"
#include "wire/ike/message.hh"

// `reply_out` is limits::call_size bytes of host memory. It gets a 32-bit big-endian size, then the reply.
extern "C" {

// Once, before any other.
uint32_t ike_start(void* protection_out);

// Takes any message of wire/provisioning.hh, or the tenant's next on the attested channel.
uint32_t ike_provision(void* message, uint32_t size, void* reply_out);

// With no message, gives a hello for EnclaveESP. With its answer, gives an encoded ike::Pairing.
// A new policy needs a new pairing. Here `reply_out` is limits::pairing_size bytes.
uint32_t ike_pair(void* message, uint32_t size, void* reply_out);

// Takes an encoded ike::Call, and gives an encoded ike::Reply.
uint32_t ike_call(void* message, uint32_t size, void* reply_out);

// Takes an encoded ike::StatusCall, of wire/gateway_status.hh. `reply_out` is limits::pairing_size bytes.
uint32_t ike_status(void* message, uint32_t size, void* reply_out);

// Writes the most heap that it has used, as a uint64_t; 0 where that is not known.
uint32_t ike_peak_heap(void* size_out);
}

namespace egw::ike {

// For EnclaveESP, in this order. It accepts no other record before the keep list.
struct Pairing {
    Buffer proof;
    Buffer keep_list;

    auto fields() { return std::tie(proof, keep_list); }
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
    review,  // fails if a new policy or the time has disallowed the SA, which can then only be closed
    ask_to_reauthenticate,
    check_return_routability,  // RFC 4555 3.7
};

struct Call {
    Intent intent = Intent::receive;
    uint64_t sa = 0;  // our SPI; 0 to start, and for a peer's IKE_SA_INIT
    Bytes data;
    Path path;  // in IKE_SA_INIT and INFORMATIONAL, the message's own; otherwise where a new Child SA's packets go
    uint32_t mtu = 0;   // of that path
    uint64_t time = 0;  // seconds since 1970, for certificates
    Bytes wrapped_key;  // the SA's SK_d, as an earlier Reply gave it
    uint32_t child = 0;
    uint16_t group = 0;  // the one that the peer asked for, or 0
    Selectors local;
    Selectors remote;
    bool force_udp = false;             // make the peer find a NAT, so that ESP goes in UDP
    bool omit_responder_id = false;     // from our IKE_AUTH request, so that the peer says who it is
    bool omit_initial_contact = false;  // since another instance has SAs with the peer, which must stay
    bool trace = false;

    auto fields() {
        return std::tie(intent, sa, data, path, mtu, time, wrapped_key, child, group, local, remote, force_udp,
                        omit_responder_id, omit_initial_contact, trace);
    }
};

enum class ReceiveResult : uint8_t {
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
    sha1_signature,       // it would take one, and the tunnel does not allow that
    no_ppk,               // the tunnel has one, and the peer does not use it
    unknown_ppk,          // the peer's PPK_ID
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
    Buffer wrapped_key;
    bool initial_contact = false;

    auto fields() { return std::tie(sa, suite, wrapped_key, initial_contact); }
};

// The inbound SA of a tunnel that forwards, in a record that only the named holder can decrypt.
struct ForwardedSa {
    std::string holder;
    Buffer record;

    auto fields() { return std::tie(holder, record); }
};

struct NewChild {
    uint32_t child = 0;
    uint32_t replaces = 0;
    Proposal suite;
    Selectors local;
    Selectors remote;
    Buffer delivery;  // a record that only the paired EnclaveESP can decrypt
    std::vector<ForwardedSa> forwarded_sas;

    auto fields() { return std::tie(child, replaces, suite, local, remote, delivery, forwarded_sas); }
};

// A payload, with the part of its body that the host may see.
struct TracedPayload {
    PayloadType type = PayloadType::none;
    uint32_t size = 0;
    Buffer shown;

    auto fields() { return std::tie(type, size, shown); }
};

struct TracedMessage {
    bool sent = false;
    Header header;
    std::vector<TracedPayload> payloads;

    auto fields() { return std::tie(sent, header, payloads); }
};

struct Reply {
    ReceiveResult receive_result = ReceiveResult::ignored;
    uint64_t sa = 0;
    std::vector<Buffer> messages;  // to send: a request, or a request's response, whole or in fragments
    std::string tunnel;            // in IKE_AUTH, once it is known
    bool local_nat = false;        // in IKE_SA_INIT (RFC 7296 2.23), and with `update_addresses`
    bool remote_nat = false;
    bool forced_udp = false;     // as the call asked, and the peer does NAT detection
    uint32_t offered_child = 0;  // the Child SA that our request asks for
    std::optional<NewSa> new_sa;
    std::optional<NewChild> new_child;
    bool redundant = false;  // both ends rekeyed at once, and what our request made is the one to delete
    std::vector<uint32_t> deleted_children;
    bool closed = false;  // the SA now only recognises a repeated request
    std::optional<Failure> failure;
    bool about_child = false;                     // the exchange got as far as a Child SA
    std::optional<uint64_t> certificate_expires;  // in IKE_AUTH: the first of the peer's chain to do so
    std::optional<uint32_t> auth_lifetime;        // the peer's, in seconds (RFC 4478)
    bool own_certificate_changed = false;         // in IKE_AUTH and in a review
    bool continued = false;                       // `messages` are the next request of what was asked for
    bool mobike = false;                          // in IKE_AUTH: the peer may move (RFC 4555)
    bool update_addresses = false;                // and it has, to the path of this request
    std::vector<TracedMessage> trace;

    auto fields() {
        return std::tie(receive_result, sa, messages, tunnel, local_nat, remote_nat, forced_udp, offered_child,
                        new_sa, new_child, redundant, deleted_children, closed, failure, about_child,
                        certificate_expires, auth_lifetime, own_certificate_changed, continued, mobike,
                        update_addresses, trace);
    }
};

}  // namespace egw::ike
