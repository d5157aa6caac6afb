#include "host/client_link.hh"

#include <nlohmann/json.hpp>

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::host {

constexpr std::string_view no_answer = "no answer from the gateway";
namespace {

using namespace std::chrono_literals;

constexpr auto first_repeat = 250ms;
constexpr unsigned handshake_transmissions = 4;
constexpr auto between_handshakes = 200ms;
constexpr auto after_refusal = 2s;
constexpr auto between_keepalives = 10s;
constexpr auto between_unanswered = 1s;
constexpr unsigned most_unanswered = 3;

}  // namespace

void ClientLink::start(Time now) {
    if (!std::exchange(started_, true)) handshake_at_ = now;
}

void ClientLink::start_handshake_soon(Time now) {
    if (!handshake_) handshake_at_ = std::min(handshake_at_, std::max(now, last_handshake_ + between_handshakes));
}

void ClientLink::prove(Time now, uint64_t version) {
    version_ = version;
    if (session_) keepalive_at_ = now;
}

void ClientLink::leave() {
    if (session_ && !session_->leave_request.empty()) send({0, session_->id}, session_->leave_request);
    handshake_ = std::nullopt;
    session_ = std::nullopt;
    handshake_at_ = keepalive_at_ = Time::max();
}

void ClientLink::send(const ClientFrame& frame, Bytes message) {
    for (Buffer& datagram : make_client_datagrams(frame, message)) outgoing_.push_back(std::move(datagram));
}

void ClientLink::receive(Time now, Bytes bytes) try {
    Reader reader(bytes);
    const auto frame = reader.get<ClientFrame>();
    const bool in_handshake = handshake_ && frame.session == handshake_->frame.session;
    if (!in_handshake && (!session_ || frame.session != session_->id)) return;
    const std::optional<Buffer> whole =
        (in_handshake ? handshake_->parts : session_->parts).add(frame, reader.rest());
    if (!whole) return;
    const Bytes message = *whole;
    if (message_type(message) == MessageType::refusal) {
        receive_refusal(now, frame, decode<Status>(message.from(sizeof(MessageType))));
    } else if (in_handshake) {
        receive_handshake(now, frame, message);
    } else {
        apply_reply(now, enclave_.call(client::Intent::receive, message));
    }
} catch (const Malformed&) {
} catch (const Refusal& refusal) {  // anyone on the way could have sent it
    if (refusal.status == Status::enclave_failed) throw;
    if (handshake_ && refusal.status != Status::stale_proof && refusal.status != Status::bad_record) {
        handshake_->heard = true;
        outdated_ = refusal.status == Status::wrong_measurement || refusal.status == Status::withdrawn ||
                    refusal.status == Status::old_policy;
        error_ = refusal.status == Status::old_policy
                     ? "the gateway's policy is older than this client's admission"
                     : std::string("the gateway is not trusted: ") + refusal.what();
    }
}

// It may be forged, so it ends nothing that works.
void ClientLink::receive_refusal(Time now, const ClientFrame& frame, Status status) {
    if (session_ && frame.session == session_->id) return start_handshake_soon(now);
    if (!handshake_ || frame.session != handshake_->frame.session) return;
    if (status == Status::cookie_needed) {
        if (std::exchange(handshake_->frame.cookie, frame.cookie) != frame.cookie)
            send(handshake_->frame, handshake_->message);
    } else if (status != Status::no_such_session || !handshake_->heard) {  // which follows any other refusal
        handshake_->heard = true;
        outdated_ = status == Status::wrong_measurement;
        error_ = outdated_ ? "the admission service does not trust the gateway's build"
                           : std::string("the gateway refuses: ") + Refusal(status).what();
    }
}

void ClientLink::receive_handshake(Time now, const ClientFrame& frame, Bytes message) {
    client::Reply reply = enclave_.call(client::Intent::receive_handshake, message);
    if (!reply.lease_reply) {
        handshake_ = {{0, frame.session}, std::move(reply.messages.at(0))};
        handshake_at_ = now;
        return;
    }
    const std::chrono::milliseconds lease = std::chrono::seconds(reply.lease_reply->lease);
    handshake_ = std::nullopt;
    session_ = {frame.session, now + lease};
    handshake_at_ = now + lease / 2 - lease * static_cast<int>(random_() % 100) / 1000;
    sessions_ += reply.lease_reply->spi != 0 ? 1 : 0;
    apply_reply(now, reply);
    if (session_) keepalive_at_ = now;  // which tells the gateway that the new SAs are in place
}

void ClientLink::apply_reply(Time now, const client::Reply& reply) {
    lease_reply_ = reply.lease_reply;
    mtu_ = reply.mtu;
    if (!lease_reply_ || !session_) return;
    error_ = lease_reply_->verdict == Status::ok ? "" : Refusal(lease_reply_->verdict).what();
    outdated_ = lease_reply_->verdict == Status::withdrawn;
    session_->unanswered = 0;
    keepalive_at_ = now + between_keepalives;
    if (!lease_reply_->keeps_session()) {
        session_ = std::nullopt;
        keepalive_at_ = Time::max();
        if (!handshake_) handshake_at_ = now + after_refusal;
    } else if (lease_reply_->verdict == Status::ok && lease_reply_->spi == 0) {
        start_handshake_soon(now);
    }
}

std::vector<Buffer> ClientLink::advance(Time now) {
    if (session_ && session_->expires <= now) {
        session_ = std::nullopt;
        keepalive_at_ = Time::max();
        start_handshake_soon(now);
    }
    if (session_ && keepalive_at_ <= now) {
        Session& session = *session_;
        if (session.unanswered++ >= most_unanswered) start_handshake_soon(now);
        send({0, session.id}, enclave_.call(client::Intent::keepalive).messages.at(0));
        session.leave_request = enclave_.call(client::Intent::leave).messages.at(0);
        keepalive_at_ = now + between_unanswered;
    }
    if (handshake_at_ <= now) {
        if (!handshake_ || handshake_->sent == handshake_transmissions) {
            if (handshake_ && !handshake_->heard) error_ = no_answer;
            handshake_.emplace(Handshake{{0, random_()}, enclave_.call(client::Intent::connect).messages.at(0)});
            last_handshake_ = now;
        }
        Handshake& handshake = *handshake_;
        send(handshake.frame, handshake.message);
        handshake_at_ = now + first_repeat * (1 << handshake.sent++);
    }
    return std::exchange(outgoing_, {});
}

ClientLink::Time ClientLink::deadline() const {
    return std::min({handshake_at_, keepalive_at_, session_ ? session_->expires : Time::max()});
}

std::string ClientLink::to_json() const {
    const LeaseReply lease_reply = lease_reply_.value_or(LeaseReply());
    const bool leased = session_ && lease_reply.keeps_session();
    const char* state =
        !started_ ? "unadmitted"
        : lease_reply.verdict == Status::revoked || lease_reply.verdict == Status::no_such_application ? "refused"
        : leased && lease_reply.verdict != Status::ok                                                  ? "blocked"
        : leased && lease_reply.spi != 0                                                               ? "up"
        : outdated_                                                                                    ? "outdated"
                    : "connecting";
    nlohmann::json json{{"state", state},
                        {"error", error_},
                        {"unanswered", error_ == no_answer},
                        {"version", version_},
                        {"newest", lease_reply.newest},
                        {"mtu", mtu_},
                        {"sessions", sessions_}};
    if (leased) {
        json.update({{"application", printable(text_bytes(lease_reply.application))},
                     {"address", to_text(lease_reply.address)},
                     {"reaches", to_text(lease_reply.reaches)}});
    }
    return json.dump();
}

}  // namespace egw::host
