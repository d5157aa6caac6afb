#include "machine/half_open_table.hh"

#include <algorithm>

#include "wire/ike/limits.hh"

namespace egw::agent {

Path esp_path(Path ike_path, Nat nat) {
    if (!nat.any()) return {ike_path.local, ike_path.remote, 0, 0};
    if (ike_path.local_port != nat_traversal_port) ike_path.local_port = ike_path.remote_port = nat_traversal_port;
    return ike_path;
}

// A cookie leaves the KE payload out, so that it still holds after INVALID_KE_PAYLOAD (RFC 7296 2.6.1).
bool HalfOpenTable::challenge(const ike::Header& header, const Datagram& datagram) {
    const ike::Payloads payloads(header.first, Bytes(datagram.message).from(ike::header_size));
    if (half_open_.size() < timing::without_cookie && without_cookie_.allow(context_.now)) return false;
    const Buffer bound =
        join(encode(header.initiator_spi, datagram.path.remote), payloads.need(ike::PayloadType::nonce));
    const ike::Notify* given = payloads.find(ike::NotifyType::cookie);
    if (given != nullptr && cookies_.good(context_.now, bound, given->data)) return false;
    const Cookies::Cookie fresh = cookies_.make(context_.now, bound);
    ++cookies_sent_;
    context_.send(datagram.path, {ike::unprotected_answer(header, ike::NotifyType::cookie, fresh)});
    return true;
}

std::optional<ike::Failure> HalfOpenTable::accept(const ike::Header& header, const Datagram& datagram,
                                                  bool force_udp) try {
    const Address& peer = datagram.path.remote;
    const Buffer& message = datagram.message;
    if (message.size() > limits::init_size) return std::nullopt;
    const size_t hash =
        std::hash<std::string_view>()({reinterpret_cast<const char*>(message.data()), message.size()});
    size_t from_peer = 0;
    for (const HalfOpen& known : half_open_) {
        if (known.peer != peer) continue;
        ++from_peer;
        if (known.initiator_spi != header.initiator_spi || known.request_hash != hash) continue;
        context_.repeat(known.sa, datagram.path, known.response);
        return std::nullopt;
    }
    if (challenge(header, datagram) || from_peer >= timing::half_open_per_address) return std::nullopt;
    if (half_open_.size() >= limits::half_open) drop_oldest();

    ike::Call call;
    call.data = message;
    call.path = datagram.path;
    call.force_udp = force_udp;
    ike::Reply reply = context_.call(call);
    context_.send(datagram.path, reply.messages);
    if (reply.sa != 0 || (reply.failure && reply.failure->fault == ike::Fault::bad_key_share)) {  // it cost as much
        half_open_.push_back({reply.sa,
                              header.initiator_spi,
                              peer,
                              hash,
                              std::move(reply.messages),
                              {reply.local_nat, reply.remote_nat, reply.forced_udp},
                              context_.now});
    }
    return reply.failure;
} catch (const Malformed&) {
    return std::nullopt;
}

HalfOpen* HalfOpenTable::find(uint64_t sa) {
    const auto found =
        std::find_if(half_open_.begin(), half_open_.end(), [&](const HalfOpen& one) { return one.sa == sa; });
    return sa != 0 && found != half_open_.end() ? &*found : nullptr;
}

void HalfOpenTable::release(uint64_t sa) {
    half_open_.remove_if([&](const HalfOpen& one) { return one.sa == sa; });
}

void HalfOpenTable::drop_oldest() {
    const uint64_t sa = half_open_.front().sa;
    half_open_.pop_front();
    if (sa != 0) context_.forget(sa);
}

void HalfOpenTable::advance() {
    while (deadline() <= context_.now) drop_oldest();
}

}  // namespace egw::agent
