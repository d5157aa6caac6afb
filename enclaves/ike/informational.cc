// INFORMATIONAL (RFC 7296 1.4): liveness checks, deleting SAs, AUTH_LIFETIME, and MOBIKE (RFC 4555).
#include "ike/exchanges.hh"
#include "ike/nat_detection.hh"

namespace egw::ike::informational {
namespace {

// Returns its inbound SPI, or 0 if there is none such.
uint32_t remove_child(ExchangeContext& context, uint32_t Child::*which, uint32_t spi) {
    std::vector<Child>& children = context.sa.session->children;
    const Child* found = context.sa.session->find(which, spi);
    if (found == nullptr) return 0;
    context.reply.deleted_children.push_back(found->inbound_spi);
    children.erase(children.begin() + (found - children.data()));
    return context.reply.deleted_children.back();
}

// RFC 4555 3.5, 3.7 and 3.8.
void answer_mobike(ExchangeContext& context, const Payloads& payloads, PayloadWriter& writer) {
    const Header header = header_for(context.sa, Exchange::informational, 0, true);
    if (detect_nat(context.call, header, payloads, context.reply)) add_nat_detection(writer, header, context.call);
    if (const Notify* cookie = payloads.find(NotifyType::cookie2)) writer.notify(cookie->type, cookie->data);
    context.reply.update_addresses = payloads.find(NotifyType::update_sa_addresses) != nullptr;
}

}  // namespace

PayloadWriter& add_ike_deletion(PayloadWriter& writer) {
    return writer.add(PayloadType::deletion, encode(Protocol::ike, uint8_t{0}, uint16_t{0}));
}

void build_request(ExchangeContext& context) {
    Request request;
    const Intent intent = context.call.intent;
    request.intent = intent == Intent::close || intent == Intent::delete_child ? intent : Intent::probe;
    PayloadWriter writer;
    if (intent == Intent::check_return_routability)
        writer.notify(NotifyType::cookie2, request.nonce = crypto::random(nonce_size));
    if (request.intent == Intent::close) add_ike_deletion(writer);
    if (intent == Intent::ask_to_reauthenticate)
        writer.notify(NotifyType::auth_lifetime, encode(uint32_t{limits::auth_lifetime}));
    if (request.intent == Intent::delete_child) {
        request.child = context.call.child;
        require(context.sa.session->find(&Child::inbound_spi, request.child) != nullptr, Status::no_such_sa);
        writer.add(PayloadType::deletion, encode(Protocol::esp, esp_spi_size, uint16_t{1}, request.child));
    }
    send_request(context, std::move(request), writer);
}

PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads) {
    if (payloads.find(NotifyType::authentication_failed) != nullptr) {  // RFC 7296 2.21.2
        context.reply.failure = {Fault::refused_by_peer, NotifyType::authentication_failed, {}};
        context.reply.closed = true;
    }
    context.reply.auth_lifetime = read_auth_lifetime(payloads);
    Request* own = context.sa.request.get();
    Writer paired;
    uint16_t paired_count = 0;
    for (const Bytes body : payloads.all(PayloadType::deletion)) {
        Reader reader(body);
        const auto protocol = reader.get<Protocol>();
        const auto size = reader.get<uint8_t>();
        const auto count = reader.get<uint16_t>();
        if (protocol == Protocol::ike) context.reply.closed = true;
        if (protocol != Protocol::esp) continue;
        expect(size == esp_spi_size && body.size() == 4 + size_t{count} * esp_spi_size);
        while (!reader.done()) {
            const auto spi = reader.get<uint32_t>();
            const uint32_t child = remove_child(context, &Child::outbound_spi, spi);
            if (child == 0 && own != nullptr && own->deleted_early.size() < limits::children)
                own->deleted_early.insert(spi);

            // RFC 7296 1.4.1: when two Deletes cross, neither answer repeats the other.
            if (child == 0 || (own != nullptr && own->intent == Intent::delete_child && own->child == child))
                continue;
            paired.put(child);
            ++paired_count;
        }
    }
    PayloadWriter writer;
    if (context.sa.session->mobike) answer_mobike(context, payloads, writer);
    if (paired_count != 0 && !context.reply.closed)
        writer.add(PayloadType::deletion, join(encode(Protocol::esp, esp_spi_size, paired_count), paired.finish()));
    return writer;
}

// RFC 7296 2.21.3. After any other error, there is still nothing to do but to take it as done.
void process_response(ExchangeContext& context, const Request& request, const Payloads& payloads) {
    if (payloads.find(NotifyType::invalid_syntax) != nullptr)
        reject(Fault::refused_by_peer, NotifyType::invalid_syntax);
    const Notify* cookie = payloads.find(NotifyType::cookie2);
    expect(request.nonce.empty() || (cookie != nullptr && same(cookie->data, request.nonce)));  // RFC 4555 3.7
    if (request.intent == Intent::delete_child) remove_child(context, &Child::inbound_spi, request.child);
    context.reply.closed = request.intent == Intent::close;
}

}  // namespace egw::ike::informational
