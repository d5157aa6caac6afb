// When a client starts a handshake with its gateway, repeats itself and sends keepalives. It does no I/O: frames
// and the time go in, and frames come out.
//
//   A handshake's message is repeated four times, after 0.25 s and then twice as long; then a new handshake
//   follows. A session is renewed, by another handshake, when half its lease has gone. A keepalive goes every 10 s,
//   and every second while it has no answer. After three, a handshake follows.
#pragma once

#include <chrono>
#include <random>

#include "host/client_enclave.hh"
#include "host/client_frame.hh"

namespace egw::host {

class ClientLink {
public:
    using Time = std::chrono::steady_clock::time_point;

    explicit ClientLink(ClientEnclave& enclave) : enclave_(enclave) {}

    // After any of these, `advance`. All throw Refusal if the enclave is lost.
    void start(Time now);
    void receive(Time now, Bytes frame);
    void prove(Time now, uint64_t version);  // a configuration has come into force
    void leave();                            // this alone works without the enclave

    // Returns the frames to send.
    std::vector<Buffer> advance(Time now);
    Time deadline() const;

    bool started() const { return started_; }
    std::string to_json() const;

private:
    struct Handshake {
        ClientFrame frame;
        Buffer message;
        unsigned sent = 0;
        bool heard = false;  // anything at all
        ClientMessageParts parts{};
    };

    struct Session {
        uint64_t id = 0;
        Time expires;
        unsigned unanswered = 0;
        ClientMessageParts parts{};
        Buffer leave_request{};  // made ahead, since the enclave may be gone when it is needed
    };

    void receive_handshake(Time now, const ClientFrame& frame, Bytes message);
    void receive_refusal(Time now, const ClientFrame& frame, Status status);
    void apply_reply(Time now, const client::Reply& reply);
    void start_handshake_soon(Time now);
    void send(const ClientFrame& frame, Bytes message);

    ClientEnclave& enclave_;
    std::mt19937_64 random_{std::random_device()() * (uint64_t{1} << 32) + std::random_device()()};
    bool started_ = false;
    std::optional<Handshake> handshake_;
    std::optional<Session> session_;
    Time handshake_at_ = Time::max();  // or repeat the handshake's message
    Time last_handshake_{};
    Time keepalive_at_ = Time::max();
    std::vector<Buffer> outgoing_;
    std::optional<LeaseReply> lease_reply_;
    uint32_t mtu_ = 0;
    uint64_t version_ = 0;
    uint64_t sessions_ = 0;
    std::string error_;
    bool outdated_ = false;  // the gateway seems to be one that its admission does not name
};

}  // namespace egw::host
