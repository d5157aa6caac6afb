// One endpoint: the attested channel to it, and a hop for each of its tunnels.
//
//   calling   a hello is out; another follows until one is answered
//   proving   the proof is out; with no reply, it calls again
//   linked    records are repeated until acknowledged, and a probe each second lists the SAs to keep
//
// A new hop receives at once, and sends once the endpoint has acknowledged it. When the link fails, the hops stay
// until they expire, since the endpoint may only be out of reach.
#pragma once

#include <deque>

#include "machine/event_log.hh"
#include "machine/expiring_sas.hh"

namespace egw::agent {

class EndpointLink {
public:
    struct Hop {
        Buffer subnets;  // that it was made for, encoded
        Duration lifetime{};
        uint32_t spi = 0;
        Time made{};  // the newest
        Time renew_at{};
        Time expire_at = never;
        uint32_t successor = 0;
        uint64_t successors_record = 0;
        bool forwards = false;
    };

    EndpointLink(Context& context, ExpiringSas& expiring_sas, EndpointSettings settings);
    EndpointLink(const EndpointLink&) = delete;
    EndpointLink& operator=(const EndpointLink&) = delete;

    // After any of these, `advance`. The first gives the tunnels whose Child SAs it needs and lacks.
    std::vector<std::string> serve(const std::vector<const TunnelSettings*>& tunnels);
    bool receive(Bytes message);                            // true if it has now been linked
    void inherit(uint32_t child) { given_.insert(child); }  // which an earlier agent may have given it
    void reconcile();                                       // with Context::protected_children
    void stop();
    void reset();  // it has no hop, and calls again as soon as it may

    // Returns the record's number.
    uint64_t send_forwarded_sa(uint32_t child, Buffer record);
    bool awaits(uint64_t record) const { return linked() && acknowledged_ < record; }
    bool responsive() const;  // worth a short wait

    void advance();
    Time deadline() const;

    bool linked() const { return state_ == State::linked; }
    const EndpointSettings& settings() const { return settings_; }
    const EventLog& event_log() const { return event_log_; }
    const std::map<std::string, Hop>& hops() const { return hops_; }  // by tunnel

private:
    enum class State { calling, proving, linked, stopped };

    struct Record {
        Buffer message;
        Time sent;
    };

    ike::EndpointReply call_enclave(ike::EndpointIntent intent, Bytes data = {},
                                    std::optional<std::vector<uint32_t>> keep = {});
    void send(const Buffer& message);
    uint64_t post(Buffer record);
    void call();
    void probe();
    void renew(const std::string& tunnel, Hop& hop);
    void acknowledge(uint64_t record);
    void receive_refusal(const host::EndpointRefusal& refusal);
    void fail(const std::string& error);
    void retire(uint32_t& hop);

    Context& context_;
    ExpiringSas& expiring_sas_;
    const EndpointSettings settings_;
    const std::string title_;
    EventLog event_log_{context_, title_};
    State state_ = State::calling;
    std::map<std::string, Hop> hops_;
    std::set<uint32_t> given_;  // the SAs that it may have
    Buffer handshake_;          // our last message of it
    bool answered_ = true;      // if only with a refusal
    std::deque<Record> unacknowledged_;
    uint64_t acknowledged_ = 0;
    Time next_at_{};  // to call, resend or probe
    Duration pause_{};
};

}  // namespace egw::agent
