// Stands in for enclaves/ike/clear_and_seal.cc in one benchmark image, to show what clear-and-seal saves: every
// secret stays in the enclave.
#include <deque>
#include <map>

#include "ike/clear_and_seal.hh"

namespace egw::ike {
namespace {

std::deque<SecretBytes> spent;
std::map<uint64_t, SecretBytes> kept;

}  // namespace

void clear(SecretBytes secret) {
    if (!secret.empty()) spent.push_back(std::move(secret));
}

Buffer Sealer::seal(uint64_t serial, SecretBytes secret) const {
    kept[serial] = std::move(secret);
    return {};
}

SecretBytes Sealer::open(uint64_t serial, Bytes /*sealed*/) const {
    return kept.at(serial);
}

}  // namespace egw::ike
