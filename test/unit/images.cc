// The images that the tests load.
#include <fstream>
#include <map>

#include "host/text.hh"
#include "ike/tenant.hh"

namespace egw::test {
namespace {

// The process's writable mappings: start and size.
std::map<uintptr_t, size_t> mappings() {
    std::map<uintptr_t, size_t> found;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find(" rw") == std::string::npos) continue;
        size_t dash = 0;
        const uintptr_t start = std::stoul(line, &dash, 16);
        found[start] = std::stoul(line.substr(dash + 1), nullptr, 16) - start;
    }
    return found;
}

}  // namespace

host::EnclaveOptions options(bool large) {
    const char* folder = std::getenv("ENCLAVEGW_IMAGES");
    if (folder == nullptr) throw std::runtime_error("set ENCLAVEGW_IMAGES to the folder of the enclave images");
    return {host::default_backend(), folder, large};
}

// On soft, the image's code. In SGX, the middle of the largest mapping that came with the enclave.
Located::Located(const std::string& name, const std::string& interface) {
    const std::map<uintptr_t, size_t> before = mappings();
    enclave = std::make_unique<host::Enclave>(name, options(), interface);
    std::pair<size_t, uintptr_t> largest;
    for (const auto& [start, size] : mappings()) {
        const auto had_middle = [middle = start + size / 2](const auto& old) {
            return middle - old.first < old.second;
        };
        if (std::ranges::none_of(before, had_middle)) largest = std::max(largest, {size, start});
    }
    const bool soft = options().backend == host::Backend::soft;
    inside = soft ? static_cast<uint8_t*>(
                        enclave->find<void>(((interface.empty() ? name : interface) + "_start").c_str()).address)
                  : reinterpret_cast<uint8_t*>(largest.second + largest.first / 2);
}

// From the image's file: its build ID, or the hash in its SIGSTRUCT.
Digest measurement_of(const char* enclave) {
    static std::map<std::string, Digest> known;
    if (known.contains(enclave)) return known[enclave];
    const bool soft = options().backend == host::Backend::soft;
    const std::string stem = std::string(enclave) + "." + name_of(options().backend);
    std::stringstream file;
    file << std::ifstream(options().folder / (stem + (soft ? ".so" : ".signed.so"))).rdbuf();
    const std::string image = file.str();
    const Buffer bytes =
        host::parse_hex(soft ? "040000001400000003000000474e5500" : "06000000e10000000000010000000000");
    const std::string mark(bytes.begin(), bytes.end());
    const size_t start = soft ? image.find(mark) + mark.size() : image.rfind(mark) + 960;
    MutableBytes(known[enclave]).set(0, text_bytes(image).slice(start, soft ? 20 : 32));
    return known[enclave];
}

}  // namespace egw::test
