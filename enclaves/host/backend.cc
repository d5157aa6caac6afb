#include "host/backend.hh"

#include <unistd.h>

#include <cstdlib>

#include "host/text.hh"

namespace egw::host {
namespace {
constexpr std::array<const char*, 3> backend_names = {"soft", "sgx-sim", "sgx"};
}

const char* name_of(Backend backend) {
    return backend_names.at(static_cast<size_t>(backend));
}

Backend parse_backend(std::string_view name) {
    return static_cast<Backend>(parse_choice(name, backend_names));
}

Backend default_backend() {
    const char* chosen = std::getenv("ENCLAVEGW_BACKEND");
    if (chosen == nullptr || *chosen == '\0') return has_sgx_device() ? Backend::sgx : Backend::soft;
    try {
        return parse_backend(chosen);
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument(std::string("ENCLAVEGW_BACKEND: ") + error.what());
    }
}

bool has_sgx_device() {
    return access("/dev/sgx_enclave", F_OK) == 0 || access("/dev/sgx/enclave", F_OK) == 0;
}

const char* code_of(Protection protection) {
    constexpr const char* codes[] = {"none", "simulated", "debug", "hardware"};
    const auto index = static_cast<size_t>(protection);
    return index < std::size(codes) ? codes[index] : "unknown";
}

const char* describe(Protection protection) {
    switch (protection) {
        case Protection::hardware:
            return "SGX hardware: keys are protected from the host once they are inside";
        case Protection::debug_hardware:
            return "SGX debug enclave: NOT protected, the host can read keys and plaintext";
        case Protection::simulated:
            return "simulated SGX enclave: NOT protected, the host can read keys and plaintext";
        default:
            return "simulated in software, with no enclave: NOT protected, the host can read keys and plaintext";
    }
}

}  // namespace egw::host
