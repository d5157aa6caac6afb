#include "ike/trace.hh"

namespace egw::ike {
namespace {

bool is_selectors(PayloadType type) {
    return type == PayloadType::initiator_selectors || type == PayloadType::responder_selectors;
}

// Those that are cut short keep a group, a notify's type or a method.
size_t shown_size(PayloadType type, size_t size) {
    const bool whole = type == PayloadType::sa || type == PayloadType::initiator_id ||
                       type == PayloadType::responder_id || type == PayloadType::deletion || is_selectors(type);
    const bool start =
        type == PayloadType::key_exchange || type == PayloadType::notify || type == PayloadType::auth;
    return whole ? size : start ? std::min<size_t>(size, 4) : 0;
}

}  // namespace

void trace(const Call& call, Reply& reply, bool sent, const Header& header, Bytes payloads) try {
    if (!call.trace) return;
    TracedMessage& message = reply.trace.emplace_back(TracedMessage{sent, header, {}});
    const Payloads chain(header.first, payloads);
    for (const auto& [type, body] : chain.in_order())
        message.payloads.push_back(
            {type, static_cast<uint32_t>(body.size()), copy_of(body.first(shown_size(type, body.size())))});
} catch (const Malformed&) {  // which the exchange reports
    return;
}

void hide_traced_selectors(Reply& reply) {
    for (TracedMessage& message : reply.trace) {
        for (TracedPayload& payload : message.payloads) {
            if (is_selectors(payload.type)) payload.shown.clear();
        }
    }
}

}  // namespace egw::ike
