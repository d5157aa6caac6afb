// Local attestation and sealing keys, from the CPU or from the SDK's simulation of it.
#include <sgx_tcrypto.h>
#include <sgx_utils.h>

#include "common/crypto.hh"

namespace egw::platform {
namespace {

sgx_report_t to_sdk(const Report& report) {
    sgx_report_t same;
    static_assert(sizeof same == sizeof report.bytes);
    memcpy(&same, report.bytes.data(), sizeof same);
    return same;
}

}  // namespace

Report make_report(const std::optional<Report>& target, const std::array<uint8_t, 64>& data) {
    sgx_target_info_t info{};
    if (target) {
        const sgx_report_body_t body = to_sdk(*target).body;
        info.mr_enclave = body.mr_enclave;
        info.attributes = body.attributes;
        info.config_svn = body.config_svn;
        info.misc_select = body.misc_select;
        memcpy(info.config_id, body.config_id, sizeof info.config_id);
    }
    sgx_report_data_t report_data;
    memcpy(report_data.d, data.data(), sizeof report_data.d);
    sgx_report_t made;
    require(sgx_create_report(&info, &report_data, &made) == SGX_SUCCESS, Status::crypto_failed);
    Report report;
    memcpy(report.bytes.data(), &made, sizeof made);
    return report;
}

bool verify_report(const Report& report) {
    const sgx_report_t given = to_sdk(report);
    return sgx_verify_report(&given) == SGX_SUCCESS;
}

SealingSalt new_sealing_salt() {
    const sgx_report_body_t& own = sgx_self_report()->body;
    const Bytes cpu_version(own.cpu_svn.svn, sizeof own.cpu_svn.svn);
    return decode<SealingSalt>(join(crypto::random(SGX_KEYID_SIZE), cpu_version, encode(own.isv_svn)));
}

// Trust rule 9: to the measurement, not the signer. The masks are the SDK's usual ones, which cover the debug flag.
// The CPU would also give the key of an older CPUSVN, under which a flaw may have let the host forge a state.
bool derive_sealing_key(const SealingSalt& salt, MutableBytes key) {
    sgx_key_request_t request{};
    request.key_name = SGX_KEYSELECT_SEAL;
    request.key_policy = SGX_KEYPOLICY_MRENCLAVE;
    request.attribute_mask.flags = 0xff0000000000000b;
    request.misc_mask = 0xf0000000;
    Reader reader(salt);
    MutableBytes(request.key_id.id, sizeof request.key_id.id).set(0, reader.take(SGX_KEYID_SIZE));
    MutableBytes(request.cpu_svn.svn, sizeof request.cpu_svn.svn).set(0, reader.take(SGX_CPUSVN_SIZE));
    request.isv_svn = reader.get<uint16_t>();
    auto* derived = reinterpret_cast<sgx_key_128bit_t*>(key.first(sizeof(sgx_key_128bit_t)).data());
    const sgx_report_body_t& own = sgx_self_report()->body;
    return memcmp(&request.cpu_svn, &own.cpu_svn, sizeof own.cpu_svn) == 0 && request.isv_svn == own.isv_svn &&
           sgx_get_key(&request, derived) == SGX_SUCCESS;
}

}  // namespace egw::platform

// The one function that reports need of the SDK's crypto library, which is left out.
extern "C" sgx_status_t sgx_rijndael128_cmac_msg(const sgx_cmac_128bit_key_t* key, const uint8_t* message,
                                                 uint32_t size, sgx_cmac_128bit_tag_t* tag) {
    const bool done = EVP_Q_mac(nullptr, "CMAC", nullptr, "AES-128-CBC", nullptr, key, sizeof *key, message, size,
                                *tag, sizeof *tag, nullptr) != nullptr;
    return done ? SGX_SUCCESS : SGX_ERROR_UNEXPECTED;
}
