// One authentication of a peer: its IKE SA, those that rekeys make of it, and their Child SAs.
//
// Nothing here is queued. After each input, `advance` looks at the state and asks for what is most urgent:
// deleting a Child SA, rekeying the IKE SA, rekeying a Child SA, making a missing one, or a sign of life.
#pragma once

#include <list>

#include "machine/explain.hh"
#include "machine/half_open_table.hh"
#include "machine/ike_sa.hh"

namespace egw::agent {

class Session {
public:
    explicit Session(const TunnelContext& shared) : shared_(shared) {}
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;

    // It begins with one of these.
    void initiate(const Address& source, const Address& peer, uint16_t port);
    void accept(const HalfOpen& half_open, const ike::Header& header, const Datagram& datagram,
                const ike::Reply& reply);

    bool receive(const ike::Header& header, const Datagram& datagram);  // false if it is for another session
    void handle(const SaEvent& event);
    void reconcile(const std::function<bool(uint32_t)>& installed, bool commands_lost);
    void review();
    void cover_soon(const SelectorCoverage::Subnets& before);
    void probe_soon();
    void check_urgently();    // whether the peer is there, since traffic gets no answer
    void retransmit_often();  // since traffic is waiting
    void check_local_address();
    void rekey_soon(bool ike_sa);
    void expire_if_unknown_to_peer();  // once a newer session can take its place

    // An authentication gets stale, and the tunnel then makes a new session before it ends this one (RFC
    // 7296 2.8.3).
    bool stale() const { return up() && stale_at_ <= shared_.context.now; }
    bool take_turn_to_renew();  // true at most once in a while
    unsigned turns_to_renew() const { return turns_to_renew_; }
    void ask_peer_to_renew() { ask_to_renew_ = true; }
    void replace_soon();

    // With a Delete for the peer, or without if it is known to have no state.
    void close(Time when = {});
    void drop();

    void advance();
    Time deadline() const;

    bool starting() const { return !over_ && !up() && sas_.front().state == IkeSa::State::starting; }
    bool up() const { return !over_ && established_ != never; }
    bool viable() const;   // being set up, or up with a peer that answers
    bool settled() const;  // it is up, and has asked for all the Child SAs that it wants
    bool over() const { return over_; }
    bool closed_by_peer() const { return over_ && peer_deleted_; }
    bool finished() const { return sas_.empty(); }
    bool unanswered() const { return unanswered_; }                    // its last request is overdue
    bool take_rejection() { return std::exchange(rejected_, false); }  // of our IKE_AUTH request
    bool take_initial_contact() { return std::exchange(initial_contact_, false); }

    bool initiator() const { return initiator_; }
    uint64_t rank() const { return first_spi_; }  // the same at both ends
    Time began() const { return began_; }
    Time established() const { return established_; }
    Time last_heard() const { return last_heard_; }
    std::optional<uint64_t> certificate_expires() const { return certificate_expires_; }
    const Path& path() const { return path_; }
    Nat nat() const { return nat_; }
    const IkeSa* active() const;
    Children& children() { return children_; }
    const Children& children() const { return children_; }

private:
    // session.cc: requests.
    ike::Call call_for(const IkeSa& sa) const;
    void send_request(IkeSa& sa, RequestParameters parameters);
    void await(IkeSa& sa, RequestParameters parameters, const ike::Reply& reply);
    void send_next_request(IkeSa& sa);
    bool retransmit(const IkeSa& sa, IkeSa::Request& request);
    void make_urgent(IkeSa::Request& request) const;
    bool rekeying() const;
    bool may_send_request() const;
    void check_alive();
    void check_authentication();
    std::string peer_text() const;

    // session_replies.cc: what arrives.
    void process_message(IkeSa& sa, const Datagram& datagram, const ike::Reply& reply);
    void continue_request(IkeSa& sa, const ike::Reply& reply);
    void follow_peer(const Datagram& datagram, const ike::Reply& reply);
    void move_children();
    void process_init_response(IkeSa& sa, const ike::Reply& reply);
    void process_unprotected_notify(IkeSa& sa, const ike::Header& header, Bytes message);
    void establish(IkeSa& sa, const ike::NewSa& made);
    void note_lifetimes(const ike::Reply& reply);
    void stale_by(Time time);
    void add_successor(IkeSa& old, const ike::NewSa& made, const ike::Reply& reply);
    void activate(IkeSa& sa, const ike::NewSa& made);
    bool retry_request(IkeSa& sa, RequestParameters parameters, const ike::Failure& failure);
    void failed(IkeSa& sa, const RequestParameters& parameters, const ike::Failure& failure);
    void report(const ike::Failure& failure, Subject subject, const SelectorCoverage::Subnets& asked = {});
    void update_peer_address(const Address& address, uint16_t port);

    const TunnelContext& shared_;
    std::list<IkeSa> sas_;
    Children children_{shared_};
    SelectorCoverage coverage_{shared_, children_};
    Path path_;  // of IKE
    Nat nat_;
    bool initiator_ = false;
    bool initial_contact_ = false;
    bool over_ = false;
    bool peer_deleted_ = false;  // an IKE SA, with its last message
    uint64_t first_spi_ = 0;
    Time began_{};
    Time established_ = never;
    Time last_heard_{};
    Time probe_at_ = never;
    Time keepalive_at_ = never;
    std::optional<uint64_t> certificate_expires_;  // the peer's, in seconds since 1970
    Time expire_at_ = never;
    Time stale_at_ = never;
    Time renew_at_ = never;
    Time replace_at_ = never;
    unsigned turns_to_renew_ = 0;
    bool ask_to_renew_ = false;
    bool urgent_ = false;  // until the next `advance`
    bool unanswered_ = false;
    bool rejected_ = false;
    bool first_child_failed_ = false;        // and none has come since, so that is why the peer closes the IKE SA
    Duration round_trip_ = Duration::max();  // the shortest so far
    unsigned forgotten_rekeys_ = 0;          // in a row, by STATE_NOT_FOUND
    bool mobike_ = false;
    bool path_unchecked_ = false;  // the peer has moved, and no return routability check has gone there
    Path children_path_;           // of their ESP, until then
};

}  // namespace egw::agent
