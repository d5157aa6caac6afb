// A tenant's attested clients. They call, repeat themselves and renew; this end answers, and keeps the time.
//
//   calling     a hello with a good cookie has been answered
//   proved      it has its LeaseReply, which is kept in case its proof comes again
//   confirmed   a keepalive has shown that it has its SAs, so those of its earlier sessions give way
#pragma once

#include <map>
#include <set>

#include "host/client_frame.hh"
#include "machine/cookies.hh"
#include "machine/endpoints.hh"

namespace egw::agent {

class Clients {
public:
    struct Session {
        enum class Phase { calling, proved, confirmed };

        Path path;
        Time expires;
        Phase phase = Phase::calling;
        Time review_at = never;
        Time scheduled = never;
        Buffer request{};  // these two until it is confirmed
        Buffer response{};
        unsigned proofs = 0;
        uint32_t spi = 0;
        bool sas_lost = false;  // the router lacks its SAs
        ClientId client = 0;
        std::string member{};
        uint64_t version = 0;
        LeaseReply lease_reply{};
        Time blocked_at = never;
        host::ClientMessageParts hello_parts{};
        bool greeted = false;  // its whole hello has come
    };

    Clients(Context& context, ExpiringSas& expiring_sas) : context_(context), expiring_sas_(expiring_sas) {}

    void attach(const std::vector<InstalledChild>& installed);  // and after each new policy
    void receive(const Datagram& datagram);
    void handle(const SaEvent& event);
    void advance();
    Time deadline() const;
    void stop();
    void send_away();  // each is told to call again, and keeps its SAs meanwhile
    void end_all();

    // The newest session of each.
    std::vector<const Session*> all() const;

private:
    ike::ClientReply call_enclave(ike::ClientIntent intent, uint64_t id, const Path& path = {}, Bytes data = {});
    Session* accept(const host::ClientFrame& frame, const Path& path);
    void receive_in_session(const host::ClientFrame& frame, Session& session, const Path& path, Bytes part);
    bool accept_client(uint64_t id, Session& session, ike::ClientReply& reply);
    void confirm(uint64_t id, Session& session);
    void apply_reply(uint64_t id, Session& session, const ike::ClientReply& reply);
    void move(Session& session, const Address& address, uint16_t port);
    void stop_calling(const Session& session);
    void drop_sas(Session& session);
    void end(uint64_t id);
    void schedule(uint64_t id, Session& session);
    void send(const Path& path, const host::ClientFrame& frame, Bytes message);
    void refuse(const Path& path, const host::ClientFrame& frame, Status status);
    void log(const Session& session, const std::string& news);

    Context& context_;
    ExpiringSas& expiring_sas_;
    Cookies cookies_;
    std::unordered_map<uint64_t, Session> sessions_;
    std::map<ClientId, std::vector<uint64_t>> by_client_;  // the oldest first
    std::unordered_map<uint32_t, uint64_t> by_spi_;
    std::multiset<Address> calling_;
    std::set<std::pair<Time, uint64_t>> schedule_;
    bool attached_ = false;
    bool stopped_ = false;
    RateLimit refusals_{timing::client_refusals, 1s};
    RateLimit notes_{timing::warnings, timing::repeated_message};
};

}  // namespace egw::agent
