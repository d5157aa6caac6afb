// One configured tunnel: keeps a session up for it, and settles things when it has several.
#pragma once

#include "machine/session.hh"

namespace egw::agent {

class Tunnel {
public:
    Tunnel(Context& context, ExpiringSas& expiring_sas, const TunnelSettings& settings)
        : settings_(settings),
          event_log_(context, settings_.name),
          shared_{context,   expiring_sas,
                  settings_, event_log_,
                  this,      settings.backup_for.empty() ? SaCommandType::send : SaCommandType::stand_by},
          wanted_(settings.start == Start::always),
          stopped_(settings.disconnected) {}
    Tunnel(const Tunnel&) = delete;
    Tunnel& operator=(const Tunnel&) = delete;

    // After any of these, `advance`.
    void configure(const TunnelSettings& settings, bool shares_peer);
    void review();  // by a new policy
    void initiate();
    void accept(const HalfOpen& half_open, const ike::Header& header, const Datagram& datagram,
                const ike::Reply& reply);
    void receive(const ike::Header& header, const Datagram& datagram);
    void handle(const SaEvent& event);
    void reconcile(const std::function<bool(uint32_t)>& installed, bool commands_lost);
    void rekey_soon(bool ike_sa);
    void rekey_for_unknown_spi();
    void stop();    // until `resume`, it closes every session, the peer's too
    void resume();  // and starts at once, or checks that the peer is there
    void probe();
    void traffic_waits();
    void check_addresses();
    void fail(const std::string& error);  // gives up every session
    void drop_sessions();                 // with no word to the peer

    // The peer may have SAs with the other agent, and then has no reason to call. So even a tunnel that only
    // responds calls it, once.
    void call_once(const std::optional<KnownPeer>& known);
    std::optional<KnownPeer> known_peer() const;

    // Its Child SAs go on receiving.
    void stand_by(bool wanted);

    void advance();
    Time deadline() const;

    bool wants_to_start() const { return start_time() <= shared_.context.now; }
    std::pair<Address, uint16_t> peer_to_call() const;  // with its port
    bool stopped() const { return stopped_; }
    bool negotiating() const;
    bool up() const;       // with a Child SA
    bool working() const;  // up, with a peer that answers
    bool has_sessions() const { return !sessions_.empty(); }
    bool standing_by() const { return shared_.sending == SaCommandType::stand_by; }

    const TunnelSettings& settings() const { return shared_.settings; }
    EventLog& event_log() { return event_log_; }
    const EventLog& event_log() const { return event_log_; }
    const std::list<Session>& sessions() const { return sessions_; }

private:
    Time start_time() const;
    void resolve_sessions();
    void renew_stale_sessions();
    void resolve_senders();
    bool duplicate(const Session& session) const;

    TunnelSettings settings_;
    EventLog event_log_;
    TunnelContext shared_;
    std::list<Session> sessions_;          // the oldest first
    std::optional<KnownPeer> known_peer_;  // for the next attempt
    bool wanted_;
    bool renewing_ = false;  // it waits for a turn to start a session beside a stale one
    bool stopped_;
    bool had_viable_session_ = false;  // it had a promising session when last seen
    bool shares_peer_ = false;         // with another tunnel, whose identity that peer might answer with
    bool peer_silent_ = false;         // the last session to fail got no answer
    Time traffic_waits_until_{};
    Time started_at_{};
    Time start_at_{};
    Time refuse_at_{};  // while it is stopped, when the peer may next be sent a Delete
    Duration pause_ = timing::first_pause;
};

}  // namespace egw::agent
