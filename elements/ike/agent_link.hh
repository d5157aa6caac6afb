// The router's end of the agent's socket. It belongs to the process, and nothing on it ever waits.
#pragma once

#include <atomic>
#include <mutex>

#include "host/bridge_link.hh"
#include "host/descriptor.hh"
#include "ike/early_packets.hh"

namespace egw {

// Any thread may call these.
class AgentLink {
public:
    enum class Sent { ok, no_agent, agent_busy };

    // Listens at the path, for its owner alone. Throws std::runtime_error.
    explicit AgentLink(std::string path);
    ~AgentLink();

    // Readable when `receive` has work.
    int descriptor() const { return readiness_.get(); }
    bool connected() const { return connected_; }

    // If the enclave is another than before, the agent is cut off, so that it pairs again.
    void serve(uint64_t enclave);

    // What anyone can send in any amount may fill only half the queue, so that it starves nothing else.
    Sent send(const host::BridgeMessage& message, bool unsolicited);
    void report(const SaEvent& event);

    // Also takes a new agent's connection, in place of any other.
    std::vector<host::BridgeMessage> receive(size_t most);

    EarlyPackets early;  // emptied whenever an agent goes

private:
    void accept_agent();
    void disconnect();
    bool recently_reported(const SaEvent& event);

    std::string path_;
    host::Descriptor listener_;
    host::Descriptor readiness_;
    std::mutex mutex_;  // guards the next three
    host::Descriptor agent_;
    int queue_size_ = 0;
    uint64_t enclave_ = 0;
    std::atomic<bool> connected_{false};
    std::atomic<int64_t> reported_[64] = {};  // when, by a hash of the event's addresses
};

}  // namespace egw
