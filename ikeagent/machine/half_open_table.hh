// Where peers begin IKE SAs: cookies (RFC 7296 2.6), and the half-open SAs until they authenticate.
#pragma once

#include <list>

#include "machine/cookies.hh"
#include "machine/event_log.hh"

namespace egw::agent {

// What IKE_SA_INIT found.
struct Nat {
    bool local = false;
    bool remote = false;
    bool forced = false;  // the peer has been made to find one at our end

    bool any() const { return local || remote || forced; }
};

// Where ESP goes, given where IKE does (RFC 7296 2.23).
Path esp_path(Path ike_path, Nat nat);

struct HalfOpen {
    uint64_t sa = 0;  // 0 if it only counts against its address
    uint64_t initiator_spi = 0;
    Address peer;
    size_t request_hash = 0;
    std::vector<Buffer> response;
    Nat nat;
    Time began;
    std::vector<Buffer> later_response{};  // to IKE_INTERMEDIATE, or to an IKE_AUTH that failed
};

class HalfOpenTable {
public:
    explicit HalfOpenTable(Context& context) : context_(context) {}

    // For an IKE_SA_INIT request. Returns why the enclave refused it, if it did.
    std::optional<ike::Failure> accept(const ike::Header& header, const Datagram& datagram, bool force_udp);

    HalfOpen* find(uint64_t sa);
    void release(uint64_t sa);  // it has authenticated

    size_t size() const { return half_open_.size(); }
    uint64_t cookies_sent() const { return cookies_sent_; }
    void advance();
    Time deadline() const { return half_open_.empty() ? never : half_open_.front().began + timing::half_open; }

private:
    bool challenge(const ike::Header& header, const Datagram& datagram);
    void drop_oldest();

    Context& context_;
    std::list<HalfOpen> half_open_;  // the oldest first; there are few enough to search
    RateLimit without_cookie_{timing::without_cookie, 1s};
    Cookies cookies_;
    uint64_t cookies_sent_ = 0;
};

}  // namespace egw::agent
