#include "machine/endpoint_link.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "wire/ike/limits.hh"

namespace egw::agent {
namespace {

using ike::EndpointIntent;

uint64_t number_of(Bytes record) {
    return record.u64(sizeof(MessageType));
}

Time expiry_time(Time acknowledged, Duration lifetime) {
    return acknowledged + lifetime + std::max(lifetime / 10, timing::link_timeout);
}

}  // namespace

EndpointLink::EndpointLink(Context& context, ExpiringSas& expiring_sas, EndpointSettings settings)
    : context_(context),
      expiring_sas_(expiring_sas),
      settings_(std::move(settings)),
      title_("endpoint " + settings_.name) {}

ike::EndpointReply EndpointLink::call_enclave(EndpointIntent intent, Bytes data,
                                              std::optional<std::vector<uint32_t>> keep) {
    const Settings& own = context_.settings;
    return context_.enclave.endpoint(
        {intent, settings_.name, data, own.inside_address, own.inside_mtu, std::move(keep)});
}

void EndpointLink::send(const Buffer& message) {
    const Path path{context_.settings.inside_address, settings_.address, host::endpoint_port, host::endpoint_port};
    context_.actions.emplace_back(EndpointDatagram{{path, message}});
}

uint64_t EndpointLink::post(Buffer record) {
    if (linked() && unacknowledged_.empty()) next_at_ = context_.now + (pause_ = timing::first_resend);
    send(record);
    return number_of(unacknowledged_.emplace_back(Record{std::move(record), context_.now}).message);
}

uint64_t EndpointLink::send_forwarded_sa(uint32_t child, Buffer record) {
    given_.insert(child);
    return post(std::move(record));  // the enclave makes one only after the proof, which has gone ahead
}

bool EndpointLink::responsive() const {
    return linked() &&
           (unacknowledged_.empty() || context_.now < unacknowledged_.front().sent + timing::endpoints_go_first);
}

std::vector<std::string> EndpointLink::serve(const std::vector<const TunnelSettings*>& tunnels) {
    std::vector<std::string> lacking;
    std::map<std::string, Hop> others = std::exchange(hops_, {});
    for (const TunnelSettings* tunnel : tunnels) {
        hops_.insert(others.extract(tunnel->name));
        Hop& hop = hops_[tunnel->name];
        const Buffer subnets = encode(tunnel->local, tunnel->remote);
        if (std::exchange(hop.subnets, subnets) != subnets) {
            hop.renew_at = {};
            retire(hop.successor);
        }
        hop.lifetime = tunnel->esp_lifetime;
        const bool forwarded = std::exchange(hop.forwards, tunnel->action == egw::Action::forward);
        if (hop.forwards && !forwarded && linked()) lacking.push_back(tunnel->name);
    }
    for (auto& [name, hop] : others) {
        retire(hop.spi);
        retire(hop.successor);
    }
    return lacking;
}

void EndpointLink::retire(uint32_t& hop) {
    if (hop == 0) return;
    context_.control_sa(hop, SaCommandType::stop_sending);
    expiring_sas_.keep_child(std::exchange(hop, 0));
}

void EndpointLink::reconcile() {
    for (auto& [name, hop] : hops_) {
        for (uint32_t* spi : {&hop.spi, &hop.successor}) {
            if (*spi == 0 || context_.protected_children.contains(*spi)) continue;
            *spi = 0;
            hop.renew_at = hop.made + timing::between_hops;  // the router may have refused it
        }
        if (hop.spi != 0) context_.control_sa(hop.spi, SaCommandType::send);
    }
    if (linked() && unacknowledged_.empty()) next_at_ = context_.now;
}

// The endpoint's own SAs end with its next link. Until then nothing reaches them.
void EndpointLink::stop() {
    reset();
    hops_.clear();
    state_ = State::stopped;
    next_at_ = never;
}

void EndpointLink::reset() {
    for (auto& [name, hop] : hops_) {
        for (const uint32_t spi : {std::exchange(hop.spi, 0), std::exchange(hop.successor, 0)}) {
            if (spi != 0) context_.control_sa(spi, SaCommandType::remove);
        }
    }
    state_ = State::calling;
    unacknowledged_.clear();
    handshake_.clear();
    answered_ = true;
    pause_ = {};
    next_at_ = {};
}

bool EndpointLink::receive(Bytes message) try {
    const MessageType step = message_type(message);
    if (!linked() && !context_.may_begin_sas()) return false;
    if (step == MessageType::refusal) {
        receive_refusal(decode<host::EndpointRefusal>(message.from(sizeof step)));
    } else if (step == MessageType::answer && state_ == State::calling) {
        handshake_ = call_enclave(EndpointIntent::receive, message).message;
        send(handshake_);
        state_ = State::proving;
        next_at_ = context_.now + timing::longest_between_calls;
    } else if (step == MessageType::reply && (state_ == State::proving || linked())) {
        const uint64_t record = call_enclave(EndpointIntent::receive, message).acknowledged.value_or(0);
        if (linked()) {
            acknowledge(record);
            return false;
        }
        state_ = State::linked;
        answered_ = true;
        acknowledged_ = 0;
        pause_ = timing::first_resend;
        next_at_ = context_.now;
        for (auto& [name, hop] : hops_) hop.renew_at = {};
        ++event_log_.connections;
        event_log_.last_error.clear();
        event_log_.info("linked at " + host::to_text(settings_.address));
        return true;
    }
    return false;
} catch (const Malformed&) {
    return false;
} catch (const host::Refusal& refusal) {  // anyone could have sent it
    if (refusal.status == Status::enclave_failed) throw;
    if (state_ == State::calling && refusal.status != Status::stale_proof) {
        answered_ = true;
        event_log_.fail(std::string("it is not trusted: ") + refusal.what());
    }
    return false;
}

// Only one that quotes a message of ours counts, so it takes someone on the path to forge it.
void EndpointLink::receive_refusal(const host::EndpointRefusal& refusal) {
    const auto quoted = [&](Bytes message) {
        return !message.empty() && same(message.last(refusal.end_of_message.size()), refusal.end_of_message);
    };
    const auto quoted_record = [&](const Record& record) { return quoted(record.message); };
    if (linked() ? std::ranges::none_of(unacknowledged_, quoted_record)
                 : state_ == State::stopped || !quoted(handshake_))
        return;
    const bool restarted =
        linked() && (refusal.status == Status::bad_record || refusal.status == Status::no_policy);
    answered_ = true;
    fail(restarted ? "it has restarted" : std::string("it refuses: ") + host::Refusal(refusal.status).what());
}

void EndpointLink::fail(const std::string& error) {
    if (context_.may_begin_sas()) event_log_.fail(error);  // or else the new agent has taken the endpoint
    if (linked()) pause_ = {};
    next_at_ = std::min(next_at_, context_.now + pause_);
    state_ = State::calling;
    unacknowledged_.clear();
    for (auto& [name, hop] : hops_) retire(hop.successor);
    try {
        call_enclave(EndpointIntent::disconnect);
    } catch (const host::Refusal& refusal) {
        if (refusal.status == Status::enclave_failed) throw;
    }
}

void EndpointLink::acknowledge(uint64_t record) {
    if (record <= acknowledged_) return;
    acknowledged_ = record;
    while (!unacknowledged_.empty() && number_of(unacknowledged_.front().message) <= record)
        unacknowledged_.pop_front();
    pause_ = timing::first_resend;
    next_at_ = context_.now + (unacknowledged_.empty() ? timing::between_probes : pause_);
    for (auto& [name, hop] : hops_) {
        if (hop.successor == 0 || hop.successors_record > record) continue;
        context_.control_sa(hop.successor, SaCommandType::send);
        retire(hop.spi);
        hop.spi = std::exchange(hop.successor, 0);
        hop.renew_at = context_.random_time(hop.lifetime * 9 / 10, hop.lifetime);
        hop.expire_at = expiry_time(context_.now, hop.lifetime);
        expiring_sas_.peer_has_new_child(settings_.address);
    }
}

void EndpointLink::call() {
    if (!std::exchange(answered_, false)) event_log_.fail("no answer from " + host::to_text(settings_.address));
    pause_ = std::clamp(2 * pause_, timing::between_calls, timing::longest_between_calls);
    next_at_ = context_.now + pause_;
    state_ = State::calling;
    unacknowledged_.clear();
    call_enclave(EndpointIntent::disconnect);
    handshake_ = call_enclave(EndpointIntent::connect).message;
    send(handshake_);
}

void EndpointLink::probe() {
    std::erase_if(given_, [&](uint32_t child) { return !context_.protected_children.contains(child); });
    std::optional<std::vector<uint32_t>> keep;
    // An endpoint with more is told to drop none.
    if (given_.size() <= limits::keep_list) keep.emplace(given_.begin(), given_.end());
    post(call_enclave(EndpointIntent::probe, {}, std::move(keep)).message);
}

void EndpointLink::renew(const std::string& tunnel, Hop& hop) {
    ike::EndpointReply reply = call_enclave(EndpointIntent::new_hop, text_bytes(tunnel));
    expiring_sas_.remove_conflicting(reply.hop);
    context_.expire(reply.hop, expiry_time(context_.now + timing::link_timeout, hop.lifetime));
    context_.actions.emplace_back(Install{std::move(reply.delivery)});
    context_.protected_children.insert(reply.hop);
    hop.made = context_.now;
    hop.successor = reply.hop;
    hop.successors_record = send_forwarded_sa(reply.hop, std::move(reply.message));
}

void EndpointLink::advance() try {
    const Time now = context_.now;
    for (auto& [tunnel, hop] : hops_) {
        if (hop.spi != 0 && hop.expire_at <= now) retire(hop.spi);
        if (linked() && hop.successor == 0 && hop.renew_at <= now) renew(tunnel, hop);
    }
    if (next_at_ > now) return;
    if (!linked()) return context_.may_begin_sas() ? call() : void();
    if (unacknowledged_.empty()) return probe();
    if (unacknowledged_.front().sent + timing::link_timeout <= now)
        return fail("no answer from " + host::to_text(settings_.address));
    for (size_t i = 0; i < std::min(unacknowledged_.size(), timing::resent_at_once); ++i)
        send(unacknowledged_[i].message);
    ++event_log_.retransmissions;
    pause_ = std::min(2 * pause_, timing::between_probes);
    next_at_ = now + pause_;
} catch (const host::Refusal& refusal) {
    if (refusal.status == Status::enclave_failed) throw;
    answered_ = true;
    fail(refusal.status == Status::not_paired ? "the new policy does not accept its certificate" : refusal.what());
    next_at_ = context_.now + timing::between_calls;
}

Time EndpointLink::deadline() const {
    Time next = linked() || context_.may_begin_sas() ? next_at_ : never;
    for (const auto& [tunnel, hop] : hops_) {
        if (hop.spi != 0) next = std::min(next, hop.expire_at);
        if (linked() && hop.successor == 0) next = std::min(next, hop.renew_at);
    }
    return next;
}

}  // namespace egw::agent
