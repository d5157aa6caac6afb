// Reports and sealing keys for a process that is an enclave under Gramine, from Gramine's files in
// /dev/attestation. Offsets are those of the Intel SDM, volume 3, "Enclave Data Structures".
#include <fcntl.h>
#include <unistd.h>

#include "common/crypto.hh"

namespace egw::platform {
namespace {

constexpr size_t body_size = 384, key_id_size = 32, key_size = 16;

// Gramine takes what was written when the file is closed.
template <typename Transfer>
void use_file(const std::string& name, int flags, size_t size, Transfer transfer) {
    const int file = open(("/dev/attestation/" + name).c_str(), flags | O_CLOEXEC);
    require(file >= 0, Status::crypto_failed);
    const bool whole = transfer(file) == static_cast<ssize_t>(size);
    require(close(file) == 0 && whole, Status::crypto_failed);
}

void write_file(const std::string& name, Bytes bytes) {
    use_file(name, O_WRONLY, bytes.size(), [&](int file) { return write(file, bytes.data(), bytes.size()); });
}

void read_file(const std::string& name, MutableBytes bytes) {
    use_file(name, O_RDONLY, bytes.size(), [&](int file) { return read(file, bytes.data(), bytes.size()); });
}

// TARGETINFO, from the fields of a REPORT.
std::array<uint8_t, 512> target_info_of(Bytes report) {
    std::array<uint8_t, 512> info{};
    const MutableBytes fields(info);
    fields.set(0, report.slice(64, 32));    // MRENCLAVE
    fields.set(32, report.slice(48, 16));   // ATTRIBUTES
    fields.set(50, report.slice(260, 2));   // CONFIGSVN
    fields.set(52, report.slice(16, 4));    // MISCSELECT
    fields.set(64, report.slice(192, 64));  // CONFIGID
    return info;
}

// Gramine has no file for the report key, so this asks the CPU, with EGETKEY.
bool get_report_key(Bytes key_id, MutableBytes key) {
    constexpr uint16_t report_key = 3;
    alignas(512) std::array<uint8_t, 512> request{};
    alignas(16) std::array<uint8_t, key_size> derived{};
    MutableBytes(request).store(0, report_key);
    MutableBytes(request).set(40, key_id);
    uint64_t leaf_then_error = 1;
    asm volatile("enclu" : "+a"(leaf_then_error) : "b"(request.data()), "c"(derived.data()) : "memory", "cc");
    key.set(0, derived);
    wipe(derived.data(), derived.size());
    return leaf_then_error == 0;
}

}  // namespace

Protection protection() {
    return make_report(std::nullopt, {}).debug() ? Protection::debug_hardware : Protection::hardware;
}

Report make_report(const std::optional<Report>& target, const std::array<uint8_t, 64>& data) {
    write_file("target_info", target_info_of(target.value_or(Report()).bytes));
    write_file("user_report_data", data);
    Report report;
    read_file("report", report.bytes);
    require(same(report.data(), data), Status::crypto_failed);  // the program may use these files too
    return report;
}

bool verify_report(const Report& report) {
    const Bytes bytes(report.bytes);
    SecretBytes key(key_size);
    std::array<uint8_t, 16> mac{};
    return get_report_key(bytes.slice(body_size, key_id_size), key) &&
           EVP_Q_mac(nullptr, "CMAC", nullptr, "AES-128-CBC", nullptr, key.data(), key.size(), bytes.data(),
                     body_size, mac.data(), mac.size(), nullptr) != nullptr &&
           crypto::equal_secrets(mac, bytes.last(mac.size()));
}

SealingSalt new_sealing_salt() {
    return decode<SealingSalt>(crypto::random(sizeof(SealingSalt)));
}

// Trust rule 9: Gramine derives this file's key from MRENCLAVE and the present CPUSVN.
bool derive_sealing_key(const SealingSalt& salt, MutableBytes key) {
    SecretBytes own(key_size);
    read_file("keys/_sgx_mrenclave", own);
    key.set(0, Bytes(crypto::hmac("SHA256", own, salt)).first(key.size()));
    return true;
}

}  // namespace egw::platform
