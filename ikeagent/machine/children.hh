// The Child SAs of one session: which sends, which to rekey, and which to delete.
//
// No packet is lost to a rekey, because of three rules. A new Child SA receives at once. It sends only when
// the peer is known to have it, or nothing else could. One that was replaced goes on receiving for a while.
#pragma once

#include <functional>

#include "machine/tunnel_context.hh"

namespace egw::agent {

struct Child {
    enum class Sending { not_yet, yes, no_more };

    uint32_t spi = 0;
    uint32_t predecessor = 0;
    ike::Proposal suite;
    Selectors local;
    Selectors remote;
    Time rekey_at = never;
    Time not_before{};  // after a rekey that failed
    Time expire_at = never;
    Time delete_at = never;
    Sending sending = Sending::not_yet;
    bool first = false;  // made by IKE_AUTH
    bool peer_has_it = false;
    bool replaced = false;  // or redundant
    bool gone = false;      // deleted at both ends, or given up; only EnclaveESP still has it
};

class Children {
public:
    explicit Children(const TunnelContext& shared) : shared_(shared) {}

    void add(const ike::NewChild& made, const ike::Reply& reply);
    void deleted(uint32_t spi);
    void give_up();  // all of them
    void replace();  // all of them, by another session's: they go on receiving for a while
    void expire(uint32_t spi);
    void rekey_soon(uint32_t spi);
    void rekey_failed(uint32_t spi, const ike::Failure& failure);

    // The peer's next request shows that it got our last response. A response of its own shows only that it
    // has finished IKE_AUTH.
    void heard(ike::ReceiveResult receive_result);

    void move_to(const Path& path);

    // After each pairing. True if the router has lost any.
    bool reconcile(const std::function<bool(uint32_t)>& installed, bool commands_lost);

    // After any change, these two in this order, so that there is no gap. `carried` says whether a Child SA that
    // stays, of any session, sends all that this one could. A successor does not wait for that, since the other
    // session may be one that the peer has lost.
    void start_senders(const std::function<bool(const Child&)>& carried);
    void stop_senders();
    void update_senders() const;  // when the tunnel starts or stops standing by

    bool carries(const Child& other) const;
    bool carries_all(const Children& others) const;
    bool overlaps(const Selectors& local, const Selectors& remote) const;
    bool any_stays() const;
    bool in_service(uint32_t spi);

    const Child* to_delete() const;
    const Child* to_rekey() const;
    Time deadline(bool may_send_request) const;
    const std::vector<Child>& all() const { return children_; }

private:
    Child* find(uint32_t spi);
    bool leaving(const Child& child) const { return child.gone || child.delete_at <= shared_.context.now; }

    const TunnelContext& shared_;
    std::vector<Child> children_;  // the oldest first
};

}  // namespace egw::agent
