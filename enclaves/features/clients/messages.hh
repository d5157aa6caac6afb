// Attested clients: their section of the policy, what passes between a client's enclave and EnclaveIKE, and the
// ECall that serves them.
//
// A session is one attested channel, which the client initiates, and one pair of SAs. A client renews its lease by
// making another.
//
//   client    hello
//   gateway   answer
//   client    proof, and straight after it a record with a LeaseRequest
//   gateway   reply: a LeaseReply, then an optional SaDelivery
//   client    record: a LeaseRequest, as a keepalive
//   gateway   reply: a LeaseReply, to each of those and whenever it has news
#pragma once

#include "wire/channel.hh"
#include "wire/child.hh"

extern "C" {

// In EnclaveIKE. Takes an encoded ike::ClientCall, and gives an encoded ike::ClientReply.
uint32_t ike_client(void* message, uint32_t size, void* reply_out);
}

namespace egw {

namespace limits {
constexpr size_t applications = 32;
constexpr size_t clients = 10000;
constexpr size_t sessions_of_client = 3;  // one in use, one that will replace it, and one in the making
}  // namespace limits

using ClientId = uint64_t;  // the first bytes of its certified key

// From this time on, a configuration that is older than this version gets no SA.
struct ConfigurationDeadline {
    uint64_t version = 0;
    uint64_t time = 0;  // seconds since 1970

    auto fields() { return std::tie(version, time); }
};

// Whoever has one of an application's tokens. The tag is what a client's certificate says.
struct TokenHolder {
    std::string tag;
    std::string name;

    auto fields() { return std::tie(tag, name); }
};

struct ApplicationRules {
    std::string name;
    Selector subnet;  // IPv4
    Selectors reaches;
    std::vector<Digest> measurements;
    std::vector<TokenHolder> members;
    bool integrity_only = false;
    uint32_t lease = 0;  // seconds
    std::vector<ConfigurationDeadline>
        deadlines;  // the last is for the newest configuration; none if there is none

    auto fields() {
        return std::tie(name, subnet, reaches, measurements, members, integrity_only, lease, deadlines);
    }
};

struct ClientSection {
    std::vector<ApplicationRules> applications;
    std::vector<ClientId> revoked;

    auto fields() { return std::tie(applications, revoked); }
};

// The content of the SaExtensionData for a gateway's SAs with a client.
constexpr uint32_t client_sa_extension = 2;

struct ClientSubnets {
    Selector application;  // the subnet of this client's application
    Selectors clients;     // the subnets of all the applications that it can reach

    auto fields() { return std::tie(application, clients); }
};

struct LeaseRequest {
    uint64_t version = 0;  // of the configuration that the enclave holds all its traffic to; 0 for none
    Address wanted;        // the address that it had
    bool leaving = false;

    auto fields() { return std::tie(version, wanted, leaving); }
};

// With `old_configuration` the session goes on, without SAs. With any other refusal, it is over.
struct LeaseReply {
    Status verdict = Status::ok;
    uint32_t spi = 0;  // of both its SAs; 0 if they have ended, and it needs another session
    std::string application;
    Address address;
    Selector subnet;
    Selectors reaches;
    uint32_t lease = 0;             // seconds, from the session's start
    uint64_t newest = 0;            // the version of the newest configuration
    std::optional<uint64_t> grace;  // seconds until the client's is too old

    bool keeps_session() const { return verdict == Status::ok || verdict == Status::old_configuration; }
    auto fields() { return std::tie(verdict, spi, application, address, subnet, reaches, lease, newest, grace); }
};

}  // namespace egw

namespace egw::ike {

enum class ClientIntent : uint8_t {
    receive,   // `data` is its message
    review,    // a LeaseReply, by the policy in force and the time
    sas_lost,  // the same, now that its SAs have gone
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
    Buffer message;                         // for the client
    std::optional<LeaseReply> lease_reply;  // that is in it. The rest come only with one.
    Buffer delivery;                        // of its SAs, for EnclaveESP
    ClientId client = 0;
    std::string member;
    LeaseRequest lease_request;  // its last

    auto fields() { return std::tie(message, lease_reply, delivery, client, member, lease_request); }
};

}  // namespace egw::ike
