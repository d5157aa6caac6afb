// A stage's ESP (RFC 4303, RFC 4106): what arrives from one side of a chain is decrypted, and leaves by the other.
#pragma once

#include <list>

#include "common/flat_map.hh"
#include "common/replay_window.hh"
#include "features/chains/messages.hh"
#include "function/function.hh"
#include "function/gcm.hh"

namespace egw::function {

class Hops {
    struct Side;

public:
    // A packet between `decapsulate` and `encapsulate`.
    struct HopContext {
        MutableBytes outer;
        Side* onward;
        ReplayWindow* window;
        uint64_t sequence;
    };

    void add(const StageSaUpdate& sa_update);
    bool empty() const { return sa_sets_.empty(); }

    // These work in place. The first leaves the inner packet as the Packet; the second makes that ESP again.
    Reason decapsulate(Packet& packet, HopContext& hop_context);
    Reason encapsulate(Packet& packet, const HopContext& hop_context);

    // For a packet that the function has deferred: it will not count as a replay.
    static void expect_again(const HopContext& hop_context) { hop_context.window->forget(hop_context.sequence); }

private:
    struct DirectionKeys {
        explicit DirectionKeys(Bytes keys);
        Gcm::Nonce nonce(Bytes esp) const;

        std::unique_ptr<Gcm> cipher;
        uint32_t salt;
    };

    struct Neighbour {
        Neighbour(const HopSa& given, Side& other)
            : spi(given.spi), inbound(given.inbound_keys), outbound(given.outbound_keys), onward(other) {}

        uint32_t spi;
        DirectionKeys inbound;
        DirectionKeys outbound;
        Side& onward;
        ReplayWindow window{limits::max_window};
        uint64_t last_sent = 0;
    };

    struct Side {
        FlowSplit split;
        std::vector<std::unique_ptr<Neighbour>> neighbours;
    };

    struct ChainSas {
        std::string tunnel;
        std::array<Side, 2> sides;
    };

    std::list<ChainSas> sa_sets_;  // the oldest first
    FlatMap<Neighbour*> by_spi_;
    Address own_;
    bool split_ = false;  // the stage has other instances
};

}  // namespace egw::function
