#include "machine/clients.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "host/text.hh"
#include "wire/ike/limits.hh"

namespace egw::agent {

using ike::ClientIntent;

ike::ClientReply Clients::call_enclave(ClientIntent intent, uint64_t id, const Path& path, Bytes data) {
    return context_.enclave.client({intent, id, data, path, context_.mtu_of(path), context_.seconds_since_1970});
}

void Clients::send(const Path& path, const host::ClientFrame& frame, Bytes message) {
    context_.send(path, host::make_client_datagrams(frame, message));
}

void Clients::refuse(const Path& path, const host::ClientFrame& frame, Status status) {
    if (refusals_.allow(context_.now)) send(path, frame, encode(MessageType::refusal, status));
}

void Clients::log(const Session& session, const std::string& news) {
    if (notes_.allow(context_.now))
        context_.log(LogMessage::Level::info, "client " + host::to_hex(encode(session.client)) + ": " + news);
}

// An earlier agent's SAs carry on while their clients find out, and make new ones. Each session is then told how
// it stands, a few at a time.
void Clients::attach(const std::vector<InstalledChild>& installed) {
    std::unordered_set<uint32_t> spis;
    for (const InstalledChild& child : installed) {
        if (!child.client) continue;
        spis.insert(child.spi);
        if (!attached_) expiring_sas_.inherit(child.spi, {}, timing::clients_return);
    }
    attached_ = true;
    size_t count = 0;
    for (auto& [id, session] : sessions_) {
        if (session.phase == Session::Phase::calling) continue;
        session.sas_lost = session.spi != 0 && !spis.contains(session.spi);
        session.review_at = context_.now + Duration(count++ / timing::lease_replies_per_millisecond);
        schedule(id, session);
    }
}

void Clients::receive(const Datagram& datagram) {
    const Path& path = datagram.path;
    Reader reader(datagram.message);
    const auto frame = reader.get<host::ClientFrame>();
    const Bytes message = reader.rest();
    if (message.size() < timing::shortest_from_client || stopped_ || !context_.may_begin_sas()) return;
    const auto found = sessions_.find(frame.session);
    try {
        if (found == sessions_.end() && frame.parts == 1)
            return refuse(path, {0, frame.session}, Status::no_such_session);
        if (Session* session = found != sessions_.end() ? &found->second : accept(frame, path))
            receive_in_session(frame, *session, path, message);
    } catch (const host::Refusal& refusal) {
        if (refusal.status == Status::enclave_failed) throw;
        if (refusal.status != Status::bad_record) refuse(path, {0, frame.session}, refusal.status);
    }
}

// Only a hello comes in parts. One that is refused counts as one that is answered, since it has cost as much.
Clients::Session* Clients::accept(const host::ClientFrame& frame, const Path& path) {
    const Buffer bound = encode(frame.session, path);
    if (context_.settings.most_clients == 0 || !cookies_.good(context_.now, bound, frame.cookie)) {
        if (frame.part != 0) return nullptr;
        if (context_.settings.most_clients == 0) {
            refuse(path, {0, frame.session}, Status::too_many_clients);
        } else {
            send(path, {0, frame.session, cookies_.make(context_.now, bound)},
                 encode(MessageType::refusal, Status::cookie_needed));
        }
        return nullptr;
    }
    if (calling_.size() >= limits::half_open || calling_.count(path.remote) >= timing::half_open_per_address)
        return nullptr;
    Session& session = sessions_[frame.session] = {path, context_.now + timing::client_calls};
    calling_.insert(path.remote);
    schedule(frame.session, session);
    return &session;
}

void Clients::receive_in_session(const host::ClientFrame& frame, Session& session, const Path& path, Bytes part) {
    const uint64_t id = frame.session;
    const bool calling = session.phase == Session::Phase::calling;
    const bool same_path = path.remote == session.path.remote && path.remote_port == session.path.remote_port;
    if (frame.parts != 1 && (!calling || !same_path)) return;
    const std::optional<Buffer> whole = session.hello_parts.add(frame, part);
    if (!whole) return;
    const Bytes message = *whole;
    if (same_path && message_type(message) == MessageType::hello && !std::exchange(session.greeted, true)) {
        session.response = call_enclave(ClientIntent::receive, id, path, message).message;
        session.request = copy_of(message);
    }
    if (same(message, session.request)) {
        if (same_path) send(path, {0, id}, session.response);
        return;
    }
    if (message_type(message) != (calling ? MessageType::proof : MessageType::record)) return;
    if (calling && (!same_path || session.response.empty())) return;
    if (calling && ++session.proofs > timing::retries) return;

    ike::ClientReply reply = call_enclave(ClientIntent::receive, id, path, message);
    if (calling) {
        session.request = copy_of(message);
        session.response = reply.message;
        if (!accept_client(id, session, reply)) return;
    } else {
        if (!same_path) move(session, path.remote, path.remote_port);
        if (session.phase == Session::Phase::proved) confirm(id, session);
    }
    apply_reply(id, session, reply);
}

void Clients::stop_calling(const Session& session) {
    if (session.phase == Session::Phase::calling) calling_.erase(calling_.find(session.path.remote));
}

// False if there is no room for it.
bool Clients::accept_client(uint64_t id, Session& session, ike::ClientReply& reply) {
    const LeaseReply lease_reply = reply.lease_reply.value_or(LeaseReply());
    session.client = reply.client;
    if (!lease_reply.keeps_session()) return true;
    if (!by_client_.contains(reply.client) && by_client_.size() >= context_.settings.most_clients) {
        refuse(session.path, {0, id}, Status::too_many_clients);
        end(id);
        return false;
    }
    stop_calling(session);
    session.phase = Session::Phase::proved;
    session.expires = context_.now + std::chrono::seconds(lease_reply.lease);
    std::vector<uint64_t>& its = by_client_[reply.client];
    its.push_back(id);
    const bool first = its.size() == 1;
    if (first)
        log(session,
            host::printable(text_bytes(lease_reply.application)) + ", at " + host::to_text(lease_reply.address));
    if (its.size() >= limits::sessions_of_client) end(its[its.size() - 2]);  // which it has given up
    if (lease_reply.spi == 0) return true;

    expiring_sas_.remove_conflicting(lease_reply.spi);
    context_.expire(lease_reply.spi, session.expires + timing::router_waits);
    context_.actions.emplace_back(Install{std::move(reply.delivery)});
    by_spi_[session.spi = lease_reply.spi] = id;
    if (first) context_.control_sa(session.spi, SaCommandType::send);
    return true;
}

void Clients::confirm(uint64_t id, Session& session) {
    session.phase = Session::Phase::confirmed;
    session.request = Buffer();
    session.response = Buffer();
    if (session.spi != 0 && !session.sas_lost) context_.control_sa(session.spi, SaCommandType::send);
    while (by_client_.at(session.client).front() != id) {
        const uint64_t earlier = by_client_.at(session.client).front();
        if (uint32_t& spi = sessions_.at(earlier).spi; spi != 0 && session.spi != 0) {
            context_.control_sa(spi, SaCommandType::stop_sending);
            expiring_sas_.keep_child(spi);
            by_spi_.erase(std::exchange(spi, 0));
        }
        end(earlier);
    }
}

// The SAs go before the client hears of it.
void Clients::apply_reply(uint64_t id, Session& session, const ike::ClientReply& reply) {
    const LeaseReply lease_reply = reply.lease_reply.value_or(LeaseReply());
    send(session.path, {0, id}, reply.message);
    if (reply.lease_request.leaving) log(session, "has left");
    if (lease_reply.verdict != Status::ok && lease_reply.verdict != session.lease_reply.verdict)
        log(session, (lease_reply.keeps_session() ? "blocked: " : "refused: ") +
                         std::string(host::Refusal(lease_reply.verdict).what()));
    if (const auto its = by_client_.find(reply.client); reply.lease_request.leaving && its != by_client_.end()) {
        for (const uint64_t other : std::vector(its->second)) {  // a renewal may have crossed its last request
            if (other != id) end(other);
        }
    }
    if (!lease_reply.keeps_session() || reply.lease_request.leaving) return end(id);

    if (lease_reply.spi == 0) drop_sas(session);
    session.lease_reply = lease_reply;
    session.member = reply.member;
    session.version = reply.lease_request.version;
    const auto grace = std::chrono::seconds(std::min<uint64_t>(lease_reply.grace.value_or(0), UINT32_MAX));
    const Time before = std::exchange(session.blocked_at, lease_reply.grace ? context_.now + grace : never);
    if (session.spi != 0 && session.blocked_at != before)
        context_.expire(session.spi, std::min(session.expires, session.blocked_at) + timing::router_waits);
    if (!session.sas_lost) session.review_at = grace != 0s ? session.blocked_at : never;
    schedule(id, session);
}

void Clients::move(Session& session, const Address& address, uint16_t port) {
    session.path.remote = address;
    session.path.remote_port = port;
    if (session.spi != 0 && !session.sas_lost)
        context_.actions.emplace_back(SaCommand{session.spi, SaCommandType::move, port, address});
}

void Clients::handle(const SaEvent& event) {
    const auto found = by_spi_.find(event.child);
    if (found != by_spi_.end() && event.kind == SaEvent::Kind::moved)
        move(sessions_.at(found->second), event.source, event.port);
}

void Clients::drop_sas(Session& session) {
    if (session.spi != 0) context_.control_sa(session.spi, SaCommandType::remove);
    by_spi_.erase(std::exchange(session.spi, 0));
    session.sas_lost = false;
}

void Clients::end(uint64_t id) {
    Session session = std::move(sessions_.extract(id).mapped());
    schedule_.erase({session.scheduled, id});
    stop_calling(session);
    drop_sas(session);
    if (const auto its = by_client_.find(session.client); its != by_client_.end()) {
        std::erase(its->second, id);
        if (its->second.empty()) by_client_.erase(its);
    }
    call_enclave(ClientIntent::forget, id);
}

void Clients::schedule(uint64_t id, Session& session) {
    schedule_.erase({session.scheduled, id});
    schedule_.emplace(session.scheduled = std::min(session.expires, session.review_at), id);
}

void Clients::advance() {
    for (size_t left = timing::clients_at_once; left != 0 && deadline() <= context_.now; --left) {
        const uint64_t id = schedule_.begin()->second;
        Session& session = sessions_.at(id);
        if (session.expires <= context_.now) {
            if (session.phase != Session::Phase::calling && by_client_.at(session.client).size() == 1)
                log(session, "its lease has expired");
            end(id);
            continue;
        }
        session.review_at = context_.now + timing::between_calls;  // in case the enclave refuses
        schedule(id, session);
        apply_reply(id, session,
                    call_enclave(session.sas_lost ? ClientIntent::sas_lost : ClientIntent::review, id));
    }
}

Time Clients::deadline() const {
    return schedule_.empty() ? never : schedule_.begin()->first;
}

void Clients::stop() {
    stopped_ = true;
    if (context_.may_begin_sas()) send_away();
    end_all();
}

void Clients::send_away() {
    for (const auto& [id, session] : sessions_)
        send(session.path, {0, id}, encode(MessageType::refusal, Status::no_such_session));
}

void Clients::end_all() {
    while (!sessions_.empty()) end(sessions_.begin()->first);
}

std::vector<const Clients::Session*> Clients::all() const {
    std::vector<const Session*> newest;
    newest.reserve(by_client_.size());
    for (const auto& [client, its] : by_client_) newest.push_back(&sessions_.at(its.back()));
    return newest;
}

}  // namespace egw::agent
