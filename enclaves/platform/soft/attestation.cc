// An imitation of SGX's reports and sealing keys, which protects nothing: anyone can make them. It lets the
// attested channel run unchanged on `soft`.
#include "common/crypto.hh"
#include "platform/soft/measurement.hh"

namespace egw::platform {
namespace {

constexpr size_t measurement_offset = 64, data_offset = 320, body_size = 384;

Digest checksum(const Report& report, Bytes target) {
    return crypto::sha256(join(target, Bytes(report.bytes).first(body_size)));
}

}  // namespace

Protection protection() {
    return Protection::none;
}

Report make_report(const std::optional<Report>& target, const std::array<uint8_t, 64>& data) {
    Report report;
    const MutableBytes bytes(report.bytes);
    bytes.set(measurement_offset, own_measurement());
    bytes.set(data_offset, data);
    bytes.set(body_size, checksum(report, target.value_or(Report()).measurement()));
    return report;
}

bool verify_report(const Report& report) {
    return same(Bytes(report.bytes).slice(body_size, sizeof(Digest)), checksum(report, own_measurement()));
}

SealingSalt new_sealing_salt() {
    return decode<SealingSalt>(crypto::random(sizeof(SealingSalt)));
}

bool derive_sealing_key(const SealingSalt& salt, MutableBytes key) {
    key.set(0, Bytes(crypto::sha256(join(own_measurement(), salt))).first(key.size()));
    return true;
}

}  // namespace egw::platform
