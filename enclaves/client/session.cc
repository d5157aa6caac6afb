#include "client/session.hh"

#include "esp/delivered_sa.hh"

namespace egw::client {

Buffer Sessions::connect() {
    connecting_ = std::make_unique<channel::Initiator>(provisioning_.identity_key());
    return connecting_->hello(provisioning_.manifest());
}

void Sessions::receive_handshake(Bytes message, uint64_t version, Reply& reply) {
    require(connecting_ != nullptr, Status::stale_proof);
    if (message_type(message) == MessageType::answer) {
        const Buffer proof = connecting_->prove(provisioning_.manifest(), message);
        if (connecting_->certificate().serial < least_policy) {
            connecting_ = nullptr;
            throw Refused{Status::old_policy};
        }
        least_policy = connecting_->certificate().serial;
        reply.messages.push_back(join(proof, connecting_->encrypt(encode(LeaseRequest{version, address_}))));
        return;
    }
    const SecretBytes content = connecting_->decrypt_fresh(message);
    current_ = std::move(connecting_);
    reply.lease_reply = apply_reply(content);
}

LeaseReply Sessions::receive(Bytes message) {
    require(current_ != nullptr, Status::no_such_session);
    return apply_reply(current_->decrypt_fresh(message));
}

Buffer Sessions::keepalive(uint64_t version, bool leaving) {
    require(current_ != nullptr, Status::no_such_session);
    return current_->encrypt(encode(LeaseRequest{version, address_, leaving}));
}

// The SAs that are replaced still receive, until the next are.
LeaseReply Sessions::apply_reply(Bytes content) {
    Reader reader(content);
    auto lease_reply = reader.get<LeaseReply>();
    const auto delivery = reader.get<std::optional<SaDelivery>>();
    esp::SaDatabase& tunnel = data_path_.tunnel;
    const bool missed = !delivery && lease_reply.spi != spi_;  // the reply with its keys was lost, and overtaken
    if (lease_reply.spi == 0) tunnel.update({esp::sas_not_among({}, tunnel), {}});
    if (lease_reply.keeps_session()) address_ = lease_reply.address;
    if (missed) lease_reply.spi = 0;
    if (!delivery) return lease_reply;

    tunnel.control_sa({spi_, SaCommandType::stop_sending, 0, {}});
    tunnel.update({esp::sas_not_among({spi_}, tunnel), esp::make_sas(*delivery, data_path_.cipher())});
    data_path_.application = lease_reply.subnet;
    spi_ = delivery->inbound_spi;
    return lease_reply;
}

}  // namespace egw::client
