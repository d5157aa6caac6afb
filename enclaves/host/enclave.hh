// One instance of an enclave image, on any backend.
#pragma once

#include <atomic>
#include <csignal>
#include <filesystem>
#include <memory>
#include <type_traits>

#include "host/backend.hh"
#include "host/descriptor.hh"
#include "host/refusal.hh"
#include "host/worker_pool.hh"
#include "wire/bytes.hh"
#include "wire/ike/limits.hh"

namespace egw::host {

// An entry point, typed by its declaration in wire/.
template <typename Signature>
struct Ecall {
    void* address;
};

struct EnclaveOptions {
    Backend backend = Backend::soft;
    std::filesystem::path folder;         // of the images
    bool large = false;                   // the image with the larger heap, on backends that have two
    uint32_t transition_cycles = 0;       // charged for each call, to model hardware
    WorkerPoolSettings worker_pool = {};  // with no workers, each batch is an ECall

    bool operator==(const EnclaveOptions&) const = default;
};

class Enclave {
public:
    // Loads `name` from the folder. Throws std::runtime_error, and never falls back to another backend.
    // `interface` names its EDL, if that has another name than the image.
    Enclave(const std::string& name, EnclaveOptions options, const std::string& interface = {});
    Enclave(const Enclave&) = delete;
    Enclave& operator=(const Enclave&) = delete;
    ~Enclave() { destroy(); }

    // As the CPU does when the machine sleeps. Every call then fails. No thread may be in it.
    void destroy();

    const EnclaveOptions& options() const { return options_; }

    // Throws unless what the enclave says of itself fits the backend.
    void check(Protection protection) const;

    // For an ECall that takes a message and gives a reply. One thread at a time. Throws Refusal.
    Buffer exchange(const char* name, Bytes message, size_t reply_size = limits::call_size);

    template <typename Signature>
    Ecall<Signature> find(const char* name) const {
        return {library_ ? symbol(name) : nullptr};
    }

    template <typename... Parameters>
    Status call(Ecall<uint32_t(Parameters...)> ecall, std::type_identity_t<Parameters>... arguments) const {
        if (!library_) return Status::enclave_failed;
        if (options_.backend == Backend::soft) {
            if (options_.transition_cycles != 0) charge_transition();
            return static_cast<Status>(reinterpret_cast<uint32_t (*)(Parameters...)>(ecall.address)(arguments...));
        }
        // The proxies that sgx_edger8r writes take the enclave and the result first.
        const auto proxy = reinterpret_cast<uint32_t (*)(uint64_t, uint32_t*, Parameters...)>(ecall.address);
        const SignalsHeld held(options_.backend == Backend::sgx_sim);
        uint32_t result = 0;
        const uint32_t error = proxy(id_, &result, arguments...);
        return error == 0 ? static_cast<Status>(result) : fail(error);
    }

private:
    // During a simulated ECall, a signal handler would run with the enclave's thread-local storage.
    class SignalsHeld {
    public:
        explicit SignalsHeld(bool needed);
        ~SignalsHeld();

    private:
        bool needed_;
        sigset_t previous_;
    };

    void load_soft(const std::filesystem::path& image);
    void load_sgx(const std::filesystem::path& stem, const std::string& interface);
    void open_library(const std::string& path, int flags, const std::string& advice);
    void* symbol(const char* name) const;
    void charge_transition() const;
    Status fail(uint32_t error) const;

    EnclaveOptions options_;
    Descriptor private_copy_;
    std::unique_ptr<void, int (*)(void*)> library_;
    uint64_t id_ = 0;
    mutable std::atomic<bool> failed_{false};
    std::unique_ptr<uint8_t[]> reply_;
    size_t reply_size_ = 0;
};

}  // namespace egw::host
