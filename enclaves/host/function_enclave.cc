#include "host/function_enclave.hh"

#include <intel-ipsec-mb.h>

#include <algorithm>

namespace egw::host {
namespace {

std::atomic<uint64_t> last_function_serial{0};

}  // namespace

FunctionEnclave::Instance::Instance(const EnclaveOptions& options, const function::Setup& setup)
    : enclave("function", options),
      process(enclave.find<decltype(function_process)>("function_process")),
      serve(enclave.find<decltype(function_serve)>("function_serve")) {
    function::Setup ours = setup;
    ours.cpu_features = imb_get_feature_flags();
    protection = decode<Protection>(enclave.exchange("function_start", encode(ours)));
    enclave.check(protection);
}

FunctionEnclave::FunctionEnclave(EnclaveOptions options, function::Setup setup)
    : options_(std::move(options)),
      setup_(std::move(setup)),
      folder_(options_.folder),
      instance_(std::make_unique<Instance>(options_, setup_)),
      protection_(instance_->protection),
      load_number_(++last_function_serial) {
    if (options_.worker_pool.workers == 0) return;
    worker_pool_ = std::make_unique<WorkerPool>(
        options_.worker_pool, [this](unsigned /*worker*/, Ring* ring, uint64_t max_idle_polls) {
            ++ecalls_;
            return instance_->enclave.call(instance_->serve, ring, max_idle_polls);
        });
}

void FunctionEnclave::process(function::BatchRequest& batch_request) {
    const std::lock_guard held(inside_);
    ecalls_.fetch_add(1, std::memory_order_relaxed);
    finish_batch(batch_request, instance_->enclave.call(instance_->process, &batch_request));
}

void FunctionEnclave::finish_batch(const function::BatchRequest& batch_request, Status status) {
    if (status != Status::ok)
        std::fill_n(batch_request.verdicts_out, batch_request.count,
                    function::PacketVerdict{0, 0, 0, function::Reason::enclave_failed});
}

void FunctionEnclave::with_packets_stopped(const std::function<void()>& work) {
    const std::lock_guard held(inside_);
    worker_pool_ ? worker_pool_->with_workers_paused(work) : work();
}

void FunctionEnclave::destroy() {
    const std::lock_guard held(control_);
    with_packets_stopped([&] { instance_->enclave.destroy(); });
}

void FunctionEnclave::replace(std::unique_ptr<Instance>& other) {
    instance_.swap(other);
    load_number_ = ++last_function_serial;
}

Buffer FunctionEnclave::exchange(const char* name, Bytes message, bool recover) {
    ++ecalls_;
    try {
        return instance_->enclave.exchange(name, message);
    } catch (const Refusal& refusal) {
        if (refusal.status != Status::enclave_failed || !recover) throw;
    }
    EnclaveOptions options = options_;
    options.folder = folder_;
    auto fresh = std::make_unique<Instance>(options, setup_);
    with_packets_stopped([&] { replace(fresh); });
    if (!last_rules_.empty()) rules_status_ = Status::no_secret;
    return instance_->enclave.exchange(name, message);
}

// Throws any refusal but no_secret.
Status FunctionEnclave::offer(Bytes rule_set, std::optional<uint16_t> dry_run) try {
    exchange("function_load", join(encode(dry_run), rule_set), !dry_run);
    return Status::ok;
} catch (const Refusal& refusal) {
    if (refusal.status != Status::no_secret) throw;
    return refusal.status;
}

void FunctionEnclave::load(Buffer rule_set) {
    const std::lock_guard held(control_);
    rules_status_ = offer(rule_set, std::nullopt);
    last_rules_ = std::move(rule_set);
}

// An enclave that is lost already can say nothing, and `load` will replace it.
void FunctionEnclave::check_rules(Bytes rule_set, uint16_t outputs) {
    const std::lock_guard held(control_);
    const Enclave& enclave = instance_->enclave;
    uint64_t size = 0;
    if (enclave.call(enclave.find<decltype(function_peak_heap)>("function_peak_heap"), &size) ==
        Status::enclave_failed)
        return;
    offer(rule_set, outputs);
}

void FunctionEnclave::set_outputs(uint16_t outputs) {
    const std::lock_guard held(control_);
    const Enclave& enclave = instance_->enclave;
    if (std::exchange(setup_.outputs, outputs) != outputs)
        enclave.call(enclave.find<decltype(function_set_outputs)>("function_set_outputs"), outputs);
}

void FunctionEnclave::load_kept() {
    if (rules_status_ != Status::no_secret) return;
    try {
        rules_status_ = offer(last_rules_, std::nullopt);
    } catch (const Refusal& refusal) {
        rules_status_ = refusal.status;
    }
}

std::string FunctionEnclave::waiting() const {
    const std::lock_guard held(control_);
    return rules_status_ == Status::ok ? "" : Refusal(rules_status_).what();
}

// A record brings rules of its own, which are no older than any that were kept.
Buffer FunctionEnclave::provision(Bytes message) {
    const std::lock_guard held(control_);
    Buffer reply = exchange("function_provision", message, true);
    if (message_type(message) != MessageType::record) return reply;
    load_kept();
    rules_status_ = Status::ok;
    return reply;
}

Buffer FunctionEnclave::process_channel_message(Bytes message) {
    const std::lock_guard held(control_);
    Buffer reply = exchange("function_channel_message", message, true);
    if (message_type(message) == MessageType::record) load_kept();
    return reply;
}

Buffer FunctionEnclave::query(const function::Query& query) {
    const std::lock_guard held(control_);
    return exchange("function_query", encode(query), false);
}

void FunctionEnclave::add_keys(Bytes key_log) {
    const std::lock_guard held(control_);
    exchange("function_add_keys", key_log, false);
}

uint64_t FunctionEnclave::peak_heap() {
    const std::lock_guard held(control_);
    const Enclave& enclave = instance_->enclave;
    uint64_t size = 0;
    require_ok(enclave.call(enclave.find<decltype(function_peak_heap)>("function_peak_heap"), &size));
    return size;
}

void FunctionEnclave::upgrade(const std::filesystem::path& folder) {
    EnclaveOptions options = options_;
    options.folder = folder;
    const std::lock_guard held(control_);
    auto successor = std::make_unique<Instance>(options, setup_);
    std::exception_ptr failure;
    with_packets_stopped([&] {
        try {
            Buffer message;
            do {
                message = successor->enclave.exchange("function_import_state",
                                                      exchange("function_export_state", message, false));
            } while (!message.empty());
            replace(successor);
            folder_ = folder;
        } catch (...) {
            failure = std::current_exception();
        }
    });
    if (failure) std::rethrow_exception(failure);
}

}  // namespace egw::host
