#include "shared/enclave_options.hh"

#include <dlfcn.h>

#include <algorithm>
#include <set>

namespace egw {
namespace {

bool parse_exitless(std::string_view text) {
    return host::parse_choice(text, std::array{"batched", "exitless"}) == 1;
}

std::vector<unsigned> parse_cpus(std::string_view text) {
    std::vector<unsigned> cpus;
    for (const std::string_view word : host::split(text, ", \t\r\n")) {
        const std::vector<std::string_view> ends = host::split(word, "-");
        if (std::ssize(ends) != 1 + std::ranges::count(word, '-') || ends.size() > 2 ||
            cpus.size() > limits::workers)
            throw std::invalid_argument("expected a CPU's number for each worker, such as 2 3 or 4-7");
        const unsigned first = host::parse_number(ends.front(), 0, CPU_SETSIZE - 1);
        const unsigned last = host::parse_number(ends.back(), first, CPU_SETSIZE - 1);
        for (unsigned cpu = first; cpu <= last; ++cpu) cpus.push_back(cpu);
    }
    if (std::set(cpus.begin(), cpus.end()).size() != cpus.size())
        throw std::invalid_argument("expected a different CPU for each worker");
    return cpus;
}

}  // namespace

void EnclaveArguments::rejoin(Vector<String>& conf) {
    rejoin_lists(conf, [](std::string_view before, std::string_view argument) {
        return before.starts_with("WORKER_CPUS") && argument.find_first_of("0123456789") == 0;
    });
}

Args& EnclaveArguments::read(Args& args, host::EnclaveOptions& options) {
    return args.read("BACKEND", text_arg(host::parse_backend), backend_)
        .read("MODE", text_arg(parse_exitless), exitless_)
        .read("WORKER_CPUS", text_arg(parse_cpus), options.worker_pool.cpus)
        .read("POLL", flag_arg(), options.worker_pool.poll)
        .read("TRANSITION_CYCLES", number_arg(0, 100'000'000), options.transition_cycles);
}

void EnclaveArguments::settle(host::EnclaveOptions& options) const {
    options.backend = backend_ ? *backend_ : host::default_backend();
    options.folder = image_folder();
    host::WorkerPoolSettings& worker_pool = options.worker_pool;
    if (!exitless_ && worker_pool != host::WorkerPoolSettings())
        throw std::invalid_argument("WORKERS, WORKER_CPUS and POLL: expected only with MODE exitless");
    if (exitless_ && worker_pool.workers == 0)
        worker_pool.workers = std::clamp<size_t>(worker_pool.cpus.size(), 1, limits::workers);
    if (!worker_pool.cpus.empty() && worker_pool.cpus.size() != worker_pool.workers) {
        throw std::invalid_argument("WORKER_CPUS: expected " + std::to_string(worker_pool.workers) +
                                    ", one for each worker, but got " + std::to_string(worker_pool.cpus.size()));
    }
    if (options.transition_cycles != 0 && options.backend != host::Backend::soft)
        throw std::invalid_argument("TRANSITION_CYCLES: expected only with BACKEND soft");
}

std::filesystem::path image_folder() {
    Dl_info package{};
    dladdr(reinterpret_cast<void*>(parse_cpus), &package);
    return std::filesystem::absolute(package.dli_fname).parent_path() / "enclavegw";
}

void require_same(const host::EnclaveOptions& running, const host::EnclaveOptions& wanted) {
    const auto refuse = [](const std::string& expected, const char* what) {
        throw std::invalid_argument(expected + ", since a hot-swap cannot change " + what);
    };
    if (running.backend != wanted.backend)
        refuse(std::string("BACKEND: expected ") + name_of(running.backend), "it");
    if (running.transition_cycles != wanted.transition_cycles)
        refuse("TRANSITION_CYCLES: expected " + std::to_string(running.transition_cycles), "it");
    if (running.worker_pool != wanted.worker_pool)
        refuse("MODE, WORKERS, WORKER_CPUS and POLL: expected those that the enclave is running with", "them");
}

std::string workers_of(const host::EnclaveOptions& options, const host::WorkerPool* worker_pool) {
    return "{\"count\":" + std::to_string(options.worker_pool.workers) +
           ",\"awake\":" + std::to_string(worker_pool != nullptr ? worker_pool->awake() : 0) +
           ",\"waited_ns\":" + std::to_string(worker_pool != nullptr ? worker_pool->waited().count() : 0) + "}";
}

}  // namespace egw
