#include "host/enclave.hh"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <x86intrin.h>

#include <sstream>

#include "wire/record.hh"

namespace egw::host {

Enclave::Enclave(const std::string& name, EnclaveOptions options, const std::string& interface)
    : options_(std::move(options)), library_(nullptr, dlclose) {
    const std::filesystem::path stem = options_.folder / (name + "." + name_of(options_.backend));
    if (options_.backend == Backend::soft) {
        load_soft(stem.string() + ".so");
    } else {
        load_sgx(stem, interface.empty() ? name : interface);
    }
}

void Enclave::destroy() {
    if (id_ != 0) {
        const SignalsHeld held(options_.backend == Backend::sgx_sim);
        reinterpret_cast<uint32_t (*)(uint64_t)>(dlsym(library_.get(), "sgx_destroy_enclave"))(
            std::exchange(id_, 0));
    }
    library_.reset();
}

void Enclave::check(Protection protection) const {
    const Backend backend = options_.backend;
    const bool fits = backend == Backend::sgx
                          ? protection == Protection::hardware || protection == Protection::debug_hardware
                          : protection == (backend == Backend::soft ? Protection::none : Protection::simulated);
    if (!fits)
        throw std::runtime_error(std::string("the image is not for backend ") + name_of(backend) + ": " +
                                 describe(protection));
}

Buffer Enclave::exchange(const char* name, Bytes message, size_t reply_size) {
    if (reply_size_ != reply_size) reply_ = std::make_unique_for_overwrite<uint8_t[]>(reply_size);
    reply_size_ = reply_size;
    require_ok(call(find<uint32_t(void*, uint32_t, void*)>(name), const_cast<uint8_t*>(message.data()),
                    message.size(), reply_.get()));
    return Reader({reply_.get(), reply_size}).get<Buffer>();
}

// The loader shares a file that is opened twice, so each instance gets a copy, and with it its own globals.
void Enclave::load_soft(const std::filesystem::path& image) {
    const Descriptor file(open(image.c_str(), O_RDONLY | O_CLOEXEC), "cannot open " + image.string());
    private_copy_ = Descriptor(memfd_create(image.filename().c_str(), MFD_CLOEXEC), "memfd_create");
    while (const ssize_t copied = sendfile(private_copy_.get(), file.get(), nullptr, 1 << 30)) {
        if (copied < 0) throw std::system_error(errno, std::generic_category(), "cannot read " + image.string());
    }
    open_library("/proc/self/fd/" + std::to_string(private_copy_.get()), 0, "cannot load " + image.string());
}

// The SDK's run-time libraries for simulation and hardware have the same symbols. Each comes in with the
// proxy that links it, so the package needs neither.
void Enclave::load_sgx(const std::filesystem::path& stem, const std::string& interface) {
    const std::string backend = std::string("backend ") + name_of(options_.backend);
    const std::string image = stem.string() + (options_.large ? ".large" : "") + ".signed.so";
    if (!std::filesystem::exists(image)) {
        throw std::runtime_error(
            backend + " was not built: there is no " + image +
            ". Install the SGX SDK and SGX SSL and run ./configure again, or ask for BACKEND soft");
    }
    if (options_.backend == Backend::sgx && !has_sgx_device()) {
        throw std::runtime_error(backend + " needs SGX hardware, and there is no /dev/sgx_enclave");
    }
    open_library(options_.folder / (interface + "." + name_of(options_.backend) + ".proxy.so"), RTLD_NODELETE,
                 backend + " needs the SGX run-time library");

    using Create = uint32_t(const char* file, int debug, void* token, int* updated, uint64_t* id, void* attributes);
    const SignalsHeld held(options_.backend == Backend::sgx_sim);
    const uint32_t error =
        reinterpret_cast<Create*>(symbol("sgx_create_enclave"))(image.c_str(), 0, nullptr, nullptr, &id_, nullptr);
    if (error != 0) {
        std::ostringstream message;
        message << backend << ": cannot create an enclave from " << image << ": SGX error 0x" << std::hex << error;
        throw std::runtime_error(message.str());
    }
}

void Enclave::open_library(const std::string& path, int flags, const std::string& advice) {
    library_.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | flags));
    if (!library_) throw std::runtime_error(advice + ": " + dlerror());
}

void* Enclave::symbol(const char* name) const {
    void* address = dlsym(library_.get(), name);
    if (address == nullptr)
        throw std::runtime_error(std::string("the enclave is from another build: ") + dlerror());
    return address;
}

Status Enclave::fail(uint32_t error) const {
    if (!failed_.exchange(true))
        fprintf(stderr, "an ECall has failed with SGX error 0x%x (see sgx_error.h)\n", error);
    return Status::enclave_failed;
}

void Enclave::charge_transition() const {
    const uint64_t start = __rdtsc();
    while (__rdtsc() - start < options_.transition_cycles) {
    }
}

Enclave::SignalsHeld::SignalsHeld(bool needed) : needed_(needed) {
    if (!needed_) return;
    const sigset_t held = outside_signals();
    pthread_sigmask(SIG_BLOCK, &held, &previous_);
}

Enclave::SignalsHeld::~SignalsHeld() {
    if (needed_) pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
}

}  // namespace egw::host
