#include "esp/delivered_sa.hh"

namespace egw::esp {
namespace {

SaDatabase::Owner make_sa(const SaDelivery& delivery, Direction direction, const CipherEngine& cipher,
                          bool conceals_headers) {
    const bool inbound = direction == Direction::in;
    SaParameters parameters;
    parameters.direction = direction;
    parameters.spi = inbound ? delivery.inbound_spi : delivery.outbound_spi;
    parameters.suite = delivery.suite;
    parameters.esn = delivery.esn;
    parameters.byte_limit = delivery.byte_limit;
    parameters.local = delivery.path.local;
    parameters.remote = delivery.path.remote;
    parameters.local_udp_port = delivery.path.local_port;
    parameters.remote_udp_port = delivery.path.remote_port;
    parameters.mtu = delivery.mtu;
    parameters.action = inbound || delivery.action == Action::terminate ? delivery.action : Action::relay;
    if (conceals_headers) {
        parameters.dscp = 0;
        parameters.dont_fragment = DontFragment::clear;
    }
    require(validation_error(parameters, delivery.local, delivery.remote) == nullptr, Status::bad_argument);

    auto sa = std::make_unique<Sa>(parameters, delivery.local, delivery.remote);
    sa->child = delivery.inbound_spi;
    sa->conceals_headers = conceals_headers;
    sa->outbound_spi = delivery.outbound_spi;
    sa->standby = !inbound && !delivery.sending;
    sa->path_id = inbound ? delivery.path_id : reverse_path(delivery.path_id);
    if (delivery.local_addresses) {
        std::vector<Address> sorted = *delivery.local_addresses;
        std::sort(sorted.begin(), sorted.end());
        sa->local_addresses = std::make_unique<std::vector<Address>>(std::move(sorted));
    }
    sa->rekey_bytes = delivery.rekey_bytes;
    sa->rekey_sequence = std::min(delivery.rekey_packets, parameters.sequence_limit() / 4 * 3);

    Secret<SaKeys> keys;
    Reader material(inbound ? delivery.inbound_keys : delivery.outbound_keys);
    MutableBytes(keys->key, sizeof keys->key).set(0, material.take(sa->suite.key_size));
    MutableBytes(keys->auth_key, sizeof keys->auth_key).set(0, material.take(sa->suite.auth_key_size));
    require(cipher.expand(parameters, *keys, sa->keys), Status::no_randomness);
    return sa;
}

}  // namespace

std::vector<SaDatabase::Owner> make_sas(const SaDelivery& delivery, const CipherEngine& cipher,
                                        bool conceals_headers) {
    std::vector<SaDatabase::Owner> sas;
    sas.push_back(make_sa(delivery, Direction::in, cipher, conceals_headers));
    if (!delivery.outbound_keys.empty()) sas.push_back(make_sa(delivery, Direction::out, cipher, conceals_headers));
    return sas;
}

std::vector<SaId> sas_not_among(std::vector<uint32_t> children, const SaDatabase& database) {
    std::sort(children.begin(), children.end());
    std::vector<SaId> others;
    for (const auto& [id, sa] : database.all()) {
        if (!std::binary_search(children.begin(), children.end(), sa->child)) others.push_back(id);
    }
    return others;
}

}  // namespace egw::esp
