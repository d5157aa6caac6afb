#include "ike/keys.hh"

#include "ike/key_wrapper.hh"

namespace egw::ike {

constexpr auto first_additional = static_cast<size_t>(TransformType::addke1);

IkeSuite::IkeSuite(const Proposal& chosen)
    : cipher(first_algorithm(chosen, TransformType::cipher)),
      hash(first_algorithm(chosen, TransformType::prf)),
      integrity(first_algorithm(chosen, TransformType::integrity)),
      group(first_algorithm(chosen, TransformType::group)) {
    for (const Transform& one : chosen) {
        if (one.additional()) additional[static_cast<size_t>(one.type) - first_additional] = one.id;
    }
}

Proposal IkeSuite::transforms() const {
    Proposal proposal;
    for (const Algorithm* algorithm : {cipher, integrity, hash, group}) {
        if (algorithm != nullptr) proposal.push_back(algorithm->transform);
    }
    for (size_t i = 0; i < additional.size(); ++i) {
        if (additional[i] != 0)
            proposal.push_back({static_cast<TransformType>(first_additional + i), additional[i], 0});
    }
    return proposal;
}

SecretBytes IkeSuite::prf_plus(Bytes key, Bytes seed, size_t size) const {
    SecretBytes stream;
    SecretBytes block;
    for (uint8_t counter = 1; stream.size() < size; ++counter) {
        block = prf(key, join<SecretBytes>(block, seed, encode(counter)));
        stream.insert(stream.end(), block.begin(), block.end());
    }
    stream.resize(size);
    return stream;
}

DerivedKeys derive_keys(const IkeSuite& suite, SecretBytes skeyseed, Bytes nonces, uint64_t initiator_spi,
                        uint64_t responder_spi) {
    const size_t prf_size = suite.hash->size;
    const size_t integrity_size = suite.integrity != nullptr ? suite.integrity->size : 0;
    const SecretBytes stream = suite.prf_plus(skeyseed, join(nonces, encode(initiator_spi, responder_spi)),
                                              3 * prf_size + 2 * (integrity_size + suite.cipher->size));
    wipe(std::move(skeyseed));

    Reader reader(stream);
    const auto next = [&](size_t size) { return join<SecretBytes>(reader.take(size)); };
    DerivedKeys keys;
    keys.sk_d = next(prf_size);
    keys.initiator.integrity = next(integrity_size);
    keys.responder.integrity = next(integrity_size);
    keys.initiator.encryption = next(suite.cipher->size);
    keys.responder.encryption = next(suite.cipher->size);
    keys.sk_pi = next(prf_size);
    keys.sk_pr = next(prf_size);
    return keys;
}

}  // namespace egw::ike
