#include "machine/link.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "wire/ike/limits.hh"

namespace egw::agent {
namespace {

using ike::LinkIntent;

uint64_t number_of(Bytes record) {
    return record.u64(sizeof(Step));
}

Time expiry_time(Time acknowledged, Duration lifetime) {
    return acknowledged + lifetime + std::max(lifetime / 10, timing::link_timeout);
}

}  // namespace

Link::Link(Context& context, Leftovers& leftovers, EndpointSettings settings)
    : context_(context),
      leftovers_(leftovers),
      settings_(std::move(settings)),
      title_("endpoint " + settings_.name) {}

ike::LinkReply Link::ask(LinkIntent intent, Bytes data, std::optional<std::vector<uint32_t>> keep) {
    const Settings& own = context_.settings;
    return context_.enclave.link(
        {intent, settings_.name, data, own.inside_address, own.inside_mtu, std::move(keep)});
}

void Link::send(const Buffer& message) {
    const Path path{context_.settings.inside_address, settings_.address, host::endpoint_port, host::endpoint_port};
    context_.actions.emplace_back(Dispatch{{path, message}});
}

uint64_t Link::post(Buffer record) {
    if (linked() && unacknowledged_.empty()) next_at_ = context_.now + (pause_ = timing::first_resend);
    send(record);
    return number_of(unacknowledged_.emplace_back(Record{std::move(record), context_.now}).message);
}

uint64_t Link::share(uint32_t child, Buffer record) {
    given_.insert(child);
    return post(std::move(record));  // the enclave makes one only after the proof, which has gone ahead
}

bool Link::punctual() const {
    return linked() &&
           (unacknowledged_.empty() || context_.now < unacknowledged_.front().sent + timing::endpoints_go_first);
}

std::vector<std::string> Link::serve(const std::vector<const TunnelSettings*>& tunnels) {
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

void Link::retire(uint32_t& hop) {
    if (hop == 0) return;
    context_.steer(hop, Steering::stop_sending);
    leftovers_.keep_child(std::exchange(hop, 0));
}

void Link::reconcile() {
    for (auto& [name, hop] : hops_) {
        for (uint32_t* spi : {&hop.spi, &hop.successor}) {
            if (*spi == 0 || context_.protected_children.contains(*spi)) continue;
            *spi = 0;
            hop.renew_at = hop.made + timing::between_hops;  // the router may have refused it
        }
        if (hop.spi != 0) context_.steer(hop.spi, Steering::send);
    }
    if (linked() && unacknowledged_.empty()) next_at_ = context_.now;
}

// The endpoint's own SAs end with its next link. Until then nothing reaches them.
void Link::stop() {
    for (const auto& [name, hop] : std::exchange(hops_, {})) {
        for (const uint32_t spi : {hop.spi, hop.successor}) {
            if (spi != 0) context_.steer(spi, Steering::remove);
        }
    }
    state_ = State::stopped;
    next_at_ = never;
}

bool Link::receive(Bytes message) try {
    const Step step = step_of(message);
    if (step == Step::refusal) {
        take_refusal(decode<host::EndpointRefusal>(message.from(sizeof step)));
    } else if (step == Step::answer && state_ == State::calling) {
        handshake_ = ask(LinkIntent::receive, message).message;
        send(handshake_);
        state_ = State::proving;
        next_at_ = context_.now + timing::longest_between_calls;
    } else if (step == Step::reply && (state_ == State::proving || linked())) {
        const uint64_t record = ask(LinkIntent::receive, message).acknowledged.value();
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
        ++journal_.connections;
        journal_.last_error.clear();
        journal_.tell("linked at " + host::to_text(settings_.address));
        return true;
    }
    return false;
} catch (const Malformed&) {
    return false;
} catch (const host::Refusal& refusal) {  // anyone could have sent it
    if (refusal.status == Status::enclave_failed) throw;
    if (state_ == State::calling && refusal.status != Status::stale_proof) {
        answered_ = true;
        journal_.fail(std::string("it is not trusted: ") + refusal.what());
    }
    return false;
}

// Only one that quotes a message of ours counts, so it takes someone on the path to forge it.
void Link::take_refusal(const host::EndpointRefusal& refusal) {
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

void Link::fail(const std::string& error) {
    journal_.fail(error);
    if (linked()) pause_ = {};
    next_at_ = std::min(next_at_, context_.now + pause_);
    state_ = State::calling;
    unacknowledged_.clear();
    for (auto& [name, hop] : hops_) retire(hop.successor);
    try {
        ask(LinkIntent::hang_up);
    } catch (const host::Refusal& refusal) {
        if (refusal.status == Status::enclave_failed) throw;
    }
}

void Link::acknowledge(uint64_t record) {
    if (record <= acknowledged_) return;
    acknowledged_ = record;
    while (!unacknowledged_.empty() && number_of(unacknowledged_.front().message) <= record)
        unacknowledged_.pop_front();
    pause_ = timing::first_resend;
    next_at_ = context_.now + (unacknowledged_.empty() ? timing::between_probes : pause_);
    for (auto& [name, hop] : hops_) {
        if (hop.successor == 0 || hop.successors_record > record) continue;
        context_.steer(hop.successor, Steering::send);
        retire(hop.spi);
        hop.spi = std::exchange(hop.successor, 0);
        hop.renew_at = context_.sometime(hop.lifetime * 9 / 10, hop.lifetime);
        hop.expire_at = expiry_time(context_.now, hop.lifetime);
        leftovers_.peer_has_new_child(settings_.address);
    }
}

void Link::call() {
    if (!std::exchange(answered_, false)) journal_.fail("no answer from " + host::to_text(settings_.address));
    pause_ = std::clamp(2 * pause_, timing::between_calls, timing::longest_between_calls);
    next_at_ = context_.now + pause_;
    state_ = State::calling;
    unacknowledged_.clear();
    ask(LinkIntent::hang_up);
    handshake_ = ask(LinkIntent::call).message;
    send(handshake_);
}

void Link::probe() {
    std::erase_if(given_, [&](uint32_t child) { return !context_.protected_children.contains(child); });
    std::optional<std::vector<uint32_t>> keep;
    // An endpoint with more is told to drop none.
    if (given_.size() <= limits::roll) keep.emplace(given_.begin(), given_.end());
    post(ask(LinkIntent::probe, {}, std::move(keep)).message);
}

void Link::renew(const std::string& tunnel, Hop& hop) {
    ike::LinkReply reply = ask(LinkIntent::new_hop, text_bytes(tunnel));
    leftovers_.make_way(reply.hop);
    context_.expire(reply.hop, expiry_time(context_.now + timing::link_timeout, hop.lifetime));
    context_.actions.emplace_back(Install{std::move(reply.delivery)});
    context_.protected_children.insert(reply.hop);
    hop.made = context_.now;
    hop.successor = reply.hop;
    hop.successors_record = share(reply.hop, std::move(reply.message));
}

void Link::advance() try {
    const Time now = context_.now;
    for (auto& [tunnel, hop] : hops_) {
        if (hop.spi != 0 && hop.expire_at <= now) retire(hop.spi);
        if (linked() && hop.successor == 0 && hop.renew_at <= now) renew(tunnel, hop);
    }
    if (next_at_ > now) return;
    if (!linked()) return call();
    if (unacknowledged_.empty()) return probe();
    if (unacknowledged_.front().sent + timing::link_timeout <= now)
        return fail("no answer from " + host::to_text(settings_.address));
    for (size_t i = 0; i < std::min(unacknowledged_.size(), timing::resent_at_once); ++i)
        send(unacknowledged_[i].message);
    ++journal_.retransmissions;
    pause_ = std::min(2 * pause_, timing::between_probes);
    next_at_ = now + pause_;
} catch (const host::Refusal& refusal) {
    if (refusal.status == Status::enclave_failed) throw;
    answered_ = true;
    fail(refusal.status == Status::not_paired ? "the new policy does not accept its certificate" : refusal.what());
    next_at_ = context_.now + timing::between_calls;
}

Time Link::deadline() const {
    Time next = next_at_;
    for (const auto& [tunnel, hop] : hops_) {
        if (hop.spi != 0) next = std::min(next, hop.expire_at);
        if (linked() && hop.successor == 0) next = std::min(next, hop.renew_at);
    }
    return next;
}

}  // namespace egw::agent
