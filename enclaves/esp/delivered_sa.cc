#include "esp/delivered_sa.hh"

namespace egw::esp {
namespace {

SaDatabase::Owner make_sa(const Delivery& delivery, Direction direction, const CipherEngine& cipher) {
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
    require(find_fault(parameters, delivery.local, delivery.remote) == nullptr, Status::bad_argument);

    auto sa = std::make_unique<Sa>(parameters, delivery.local, delivery.remote);
    sa->child = delivery.inbound_spi;
    sa->outbound_spi = delivery.outbound_spi;
    sa->standby = !inbound;
    sa->rekey_bytes = delivery.rekey_bytes;
    sa->rekey_sequence = std::min(delivery.rekey_packets, parameters.sequence_limit() / 4 * 3);

    Secret<SaKeys> keys;
    Reader material(inbound ? delivery.inbound_keys : delivery.outbound_keys);
    MutableBytes(keys->key, sizeof keys->key).set(0, material.take(sa->suite.key_size));
    MutableBytes(keys->auth_key, sizeof keys->auth_key).set(0, material.take(sa->suite.auth_key_size));
    require(cipher.expand(sa->suite, *keys, *sa->keys), Status::no_randomness);
    return sa;
}

}  // namespace

std::vector<SaDatabase::Owner> make_pair_of_sas(const Delivery& delivery, const CipherEngine& cipher) {
    std::vector<SaDatabase::Owner> pair;
    for (const Direction direction : {Direction::in, Direction::out})
        pair.push_back(make_sa(delivery, direction, cipher));
    return pair;
}

}  // namespace egw::esp
