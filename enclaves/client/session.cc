#include "client/session.hh"

#include "esp/delivered_sa.hh"

namespace egw::client {

Buffer Sessions::call() {
    calling_ = std::make_unique<channel::Caller>(tenancy_.passport());
    return calling_->hello(tenancy_.mandate());
}

void Sessions::hear_call(Bytes message, uint64_t version, Reply& reply) {
    require(calling_ != nullptr, Status::stale_proof);
    if (step_of(message) == Step::answer) {
        const Buffer proof = calling_->prove(tenancy_.mandate(), message);
        reply.messages.push_back(join(proof, calling_->seal(encode(Plea{version, address_}))));
        return;
    }
    const SecretBytes content = calling_->open_fresh(message);
    current_ = std::move(calling_);
    reply.notice = heed(content);
}

Notice Sessions::hear(Bytes message) {
    require(current_ != nullptr, Status::no_such_session);
    return heed(current_->open_fresh(message));
}

Buffer Sessions::plead(uint64_t version, bool leaving) {
    require(current_ != nullptr, Status::no_such_session);
    return current_->seal(encode(Plea{version, address_, leaving}));
}

// The SAs that are replaced still receive, until the next are.
Notice Sessions::heed(Bytes content) {
    Reader reader(content);
    auto notice = reader.get<Notice>();
    const auto delivery = reader.get<std::optional<Delivery>>();
    esp::SaDatabase& tunnel = paths_.tunnel;
    const bool missed = !delivery && notice.spi != spi_;  // the reply with its keys was lost, and overtaken
    if (notice.spi == 0) tunnel.update({esp::sas_not_among({}, tunnel), {}});
    if (notice.lasts()) address_ = notice.address;
    if (missed) notice.spi = 0;
    if (!delivery) return notice;

    tunnel.steer({spi_, Steering::stop_sending, 0, {}});
    tunnel.update({esp::sas_not_among({spi_}, tunnel), esp::make_sas(*delivery, paths_.cipher())});
    paths_.application = notice.subnet;
    spi_ = delivery->inbound_spi;
    return notice;
}

}  // namespace egw::client
