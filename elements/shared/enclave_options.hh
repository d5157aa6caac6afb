// The arguments that say how an element's enclave runs.
#pragma once

#include <optional>

#include "host/enclave.hh"
#include "shared/support.hh"

namespace egw {

class EnclaveArguments {
public:
    // Before the Args is made.
    static void rejoin(Vector<String>& conf);

    // BACKEND, MODE, WORKER_CPUS, POLL and TRANSITION_CYCLES.
    Args& read(Args& args, host::EnclaveOptions& options);

    // Once all are read. Throws std::invalid_argument.
    void settle(host::EnclaveOptions& options) const;

private:
    std::optional<host::Backend> backend_;
    bool exitless_ = false;
};

// The images are in a folder beside this package, wherever that was built or installed.
std::filesystem::path image_folder();

// Throws std::invalid_argument if a hot-swap asks for what the running enclave cannot become.
void require_same(const host::EnclaveOptions& running, const host::EnclaveOptions& wanted);

// The value of the `workers` handler.
std::string workers_of(const host::EnclaveOptions& options, const host::WorkerPool* worker_pool);

}  // namespace egw
