#include "host/client_link.hh"

#include <nlohmann/json.hpp>

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::host {

constexpr std::string_view no_answer = "no answer from the gateway";
namespace {

using namespace std::chrono_literals;

constexpr auto first_repeat = 250ms;
constexpr unsigned call_transmissions = 4;
constexpr auto between_calls = 200ms;
constexpr auto after_refusal = 2s;
constexpr auto between_keepalives = 10s;
constexpr auto between_unanswered = 1s;
constexpr unsigned most_unanswered = 3;

}  // namespace

void ClientLink::start(Time now) {
    if (!std::exchange(started_, true)) call_at_ = now;
}

void ClientLink::call_soon(Time now) {
    if (!call_) call_at_ = std::min(call_at_, std::max(now, last_call_ + between_calls));
}

void ClientLink::prove(Time now, uint64_t version) {
    version_ = version;
    if (session_) plead_at_ = now;
}

void ClientLink::leave() {
    if (session_) send({0, session_->id}, enclave_.call(client::Intent::leave).messages.at(0));
    call_ = std::nullopt;
    session_ = std::nullopt;
    call_at_ = plead_at_ = Time::max();
}

void ClientLink::receive(Time now, Bytes bytes) try {
    Reader reader(bytes);
    const auto frame = reader.get<ClientFrame>();
    const Bytes message = reader.rest();
    if (step_of(message) == Step::refusal) {
        hear_refusal(now, frame, decode<Status>(message.from(sizeof(Step))));
    } else if (call_ && frame.session == call_->frame.session) {
        hear_call(now, frame, message);
    } else if (session_ && frame.session == session_->id) {
        heed(now, enclave_.call(client::Intent::hear, message));
    }
} catch (const Malformed&) {
} catch (const Refusal& refusal) {  // anyone on the way could have sent it
    if (refusal.status == Status::enclave_failed) throw;
    if (call_ && refusal.status != Status::stale_proof && refusal.status != Status::bad_record) {
        call_->heard = true;
        other_build_ = refusal.status == Status::wrong_measurement;
        error_ = std::string("the gateway is not trusted: ") + refusal.what();
    }
}

// It may be forged, so it ends nothing that works.
void ClientLink::hear_refusal(Time now, const ClientFrame& frame, Status status) {
    if (session_ && frame.session == session_->id) return call_soon(now);
    if (!call_ || frame.session != call_->frame.session) return;
    if (status == Status::cookie_needed) {
        if (std::exchange(call_->frame.cookie, frame.cookie) != frame.cookie) send(call_->frame, call_->message);
    } else if (status != Status::no_such_session || !call_->heard) {  // which follows any other refusal
        call_->heard = true;
        other_build_ = status == Status::wrong_measurement;
        error_ = other_build_ ? "the admission service does not trust the gateway's build"
                              : std::string("the gateway refuses: ") + Refusal(status).what();
    }
}

void ClientLink::hear_call(Time now, const ClientFrame& frame, Bytes message) {
    client::Reply reply = enclave_.call(client::Intent::hear_call, message);
    if (!reply.notice) {
        call_ = {{0, frame.session}, std::move(reply.messages.at(0))};
        call_at_ = now;
        return;
    }
    const std::chrono::milliseconds lease = std::chrono::seconds(reply.notice->lease);
    call_ = std::nullopt;
    session_ = {frame.session, now + lease};
    call_at_ = now + lease / 2 - lease * static_cast<int>(random_() % 100) / 1000;
    sessions_ += reply.notice->spi != 0 ? 1 : 0;
    heed(now, reply);
    if (session_) plead_at_ = now;  // which tells the gateway that the new SAs are in place
}

void ClientLink::heed(Time now, const client::Reply& reply) {
    notice_ = reply.notice;
    mtu_ = reply.mtu;
    if (!notice_ || !session_) return;
    error_ = notice_->verdict == Status::ok ? "" : Refusal(notice_->verdict).what();
    other_build_ = false;
    session_->unanswered = 0;
    plead_at_ = now + between_keepalives;
    if (!notice_->lasts()) {
        session_ = std::nullopt;
        plead_at_ = Time::max();
        if (!call_) call_at_ = now + after_refusal;
    } else if (notice_->verdict == Status::ok && notice_->spi == 0) {
        call_soon(now);
    }
}

std::vector<Buffer> ClientLink::advance(Time now) {
    if (session_ && session_->expires <= now) {
        session_ = std::nullopt;
        plead_at_ = Time::max();
        call_soon(now);
    }
    if (session_ && plead_at_ <= now) {
        if (session_->unanswered++ >= most_unanswered) call_soon(now);
        send({0, session_->id}, enclave_.call(client::Intent::plead).messages.at(0));
        plead_at_ = now + between_unanswered;
    }
    if (call_at_ <= now) {
        if (!call_ || call_->sent == call_transmissions) {
            if (call_ && !call_->heard) error_ = no_answer;
            call_ = {{0, random_()}, enclave_.call(client::Intent::call).messages.at(0)};
            last_call_ = now;
        }
        send(call_->frame, call_->message);
        call_at_ = now + first_repeat * (1 << call_->sent++);
    }
    return std::exchange(outgoing_, {});
}

ClientLink::Time ClientLink::deadline() const {
    return std::min({call_at_, plead_at_, session_ ? session_->expires : Time::max()});
}

std::string ClientLink::to_json() const {
    const Notice notice = notice_.value_or(Notice());
    const bool leased = session_ && notice.lasts();
    const char* state = !started_ ? "unadmitted"
                        : notice.verdict == Status::revoked || notice.verdict == Status::no_such_application
                            ? "refused"
                        : leased && notice.verdict != Status::ok ? "blocked"
                        : leased && notice.spi != 0              ? "up"
                        : other_build_                           ? "outdated"
                                                                 : "connecting";
    nlohmann::json json{{"state", state},       {"error", error_},         {"unanswered", error_ == no_answer},
                        {"version", version_},  {"newest", notice.newest}, {"mtu", mtu_},
                        {"sessions", sessions_}};
    if (leased) {
        json.update({{"application", printable(text_bytes(notice.application))},
                     {"address", to_text(notice.address)},
                     {"reaches", to_text(notice.reaches)}});
    }
    return json.dump();
}

}  // namespace egw::host
