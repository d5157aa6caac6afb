// One configured tunnel: keeps a session up for it, and settles things when it has several.
#pragma once

#include "machine/session.hh"

namespace egw::agent {

class Tunnel {
public:
    Tunnel(Context& context, Leftovers& leftovers, const TunnelSettings& settings)
        : settings_(settings),
          journal_(context, settings_.name),
          scope_{context,  leftovers, settings_,
                 journal_, this,      settings.backup_for.empty() ? Steering::send : Steering::stand_by},
          wanted_(settings.start == Start::always),
          stopped_(settings.disconnected) {}
    Tunnel(const Tunnel&) = delete;
    Tunnel& operator=(const Tunnel&) = delete;

    // After any of these, `advance`.
    void configure(const TunnelSettings& settings);
    void review();  // by a new policy
    void initiate();
    void accept(const HalfOpen& half_open, const ike::Header& header, const Datagram& datagram,
                const ike::Reply& reply);
    void receive(const ike::Header& header, const Datagram& datagram);
    void handle(const SaEvent& event);
    void reconcile(const std::function<bool(uint32_t)>& held);
    void rekey_soon(bool ike_sa);
    void stop();    // until `resume`, it closes every session, the peer's too
    void resume();  // and starts at once, or checks that the peer is there
    void probe();
    void fail(const std::string& error);  // gives up every session

    // Its Child SAs go on receiving.
    void stand_by(bool wanted);

    void advance();
    Time deadline() const;

    bool wants_to_start() const { return start_time() <= scope_.context.now; }
    bool stopped() const { return stopped_; }
    bool negotiating() const;
    bool up() const;       // with a Child SA
    bool working() const;  // up, with a peer that answers
    bool has_sessions() const { return !sessions_.empty(); }
    bool standing_by() const { return scope_.sending == Steering::stand_by; }

    const TunnelSettings& settings() const { return scope_.settings; }
    Journal& journal() { return journal_; }
    const Journal& journal() const { return journal_; }
    const std::list<Session>& sessions() const { return sessions_; }

private:
    Time start_time() const;
    void settle_sessions();
    void settle_children();
    bool duplicate(const Session& session) const;

    TunnelSettings settings_;
    Journal journal_;
    Scope scope_;
    std::list<Session> sessions_;  // the oldest first
    bool wanted_;
    bool stopped_;
    bool attended_ = false;  // it had a promising session when last seen
    Time start_at_{};
    Time refuse_at_{};  // while it is stopped, when the peer may next be sent a Delete
    Duration pause_ = timing::first_pause;
};

}  // namespace egw::agent
