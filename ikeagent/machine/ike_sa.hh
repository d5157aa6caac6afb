// One IKE SA as the agent sees it: a window of one request each way, and retransmission (RFC 7296 2.1 to 2.3).
#pragma once

#include "machine/selector_coverage.hh"

namespace egw::agent {

// What we ask of the peer, in a form that can be asked again with another group or cookie.
struct RequestParameters {
    ike::Intent intent = ike::Intent::start;
    uint32_t child = 0;
    SelectorCoverage::Subnets subnets{};
    uint16_t group = 0;
    Buffer cookie{};
    unsigned retries = 0;
};

// For as long as one lasts, the bridge holds back packets for the Child SA that we have asked for.
class EarlyPacketHold {
public:
    EarlyPacketHold(Context& context, uint32_t child) : context_(&context), child_(child) { set_hold(true); }
    EarlyPacketHold(EarlyPacketHold&& other) noexcept
        : context_(other.context_), child_(std::exchange(other.child_, 0)) {}
    EarlyPacketHold& operator=(EarlyPacketHold&& other) noexcept {
        std::swap(child_, other.child_);
        return *this;
    }
    ~EarlyPacketHold() { set_hold(false); }

private:
    void set_hold(bool hold) {
        if (child_ != 0) context_->actions.emplace_back(Hold{child_, hold});
    }

    Context* context_;
    uint32_t child_;
};

struct IkeSa {
    enum class State {
        starting,        // IKE_SA_INIT is out
        authenticating,  // IKE_INTERMEDIATE or IKE_AUTH is
        active,
        retired,  // replaced, redundant or no longer wanted; we delete it at `close_at` unless the peer has
    };

    struct Request {
        RequestParameters parameters;
        std::vector<Buffer> messages;
        EarlyPacketHold early_packet_hold;
        Time sent;
        Time give_up;
        Duration wait = timing::first_wait;
        Time resend = sent + wait;
        Time overdue_at = sent + timing::overdue;
        Time last_sent = sent;
        bool urgent = false;  // traffic gets no answer either
        bool overdue = false;
        bool invalid_spi_received = false;  // by an INVALID_IKE_SPI, which is not authentic
        bool explained = false;             // an error has been logged: silence, or an answer that is not authentic
    };

    bool asks(ike::Intent intent) const { return request && request->parameters.intent == intent; }
    void retire(Time when) {
        state = State::retired;
        close_at = std::min(close_at, when);
    }

    uint64_t spi = 0;
    State state = State::starting;
    ike::Proposal suite{};
    Buffer wrapped_key{};
    std::optional<Request> request{};
    std::vector<Buffer> last_response{};
    bool peer_has_it = false;
    Time rekey_at = never;
    Time close_at = never;  // for an active one, its expiry
};

}  // namespace egw::agent
