// A network function's ECalls, typed. Any thread may call them.
#pragma once

#include <mutex>

#include "host/enclave.hh"
#include "wire/function_ecalls.hh"

namespace egw::host {

class FunctionEnclave {
public:
    FunctionEnclave(EnclaveOptions options, function::Setup setup);

    const EnclaveOptions& options() const { return options_; }
    uint32_t capacity() const { return setup_.capacity; }
    Protection protection() const { return protection_; }
    uint64_t ecalls() const { return ecalls_; }
    uint64_t load_number() const {
        return load_number_;
    }  // of the enclave that runs now, among all of this process

    // If these fail, every reason is enclave_failed. With a worker pool, batches go by the last two.
    void process(function::BatchRequest& batch_request);
    const WorkerPool* worker_pool() const { return worker_pool_.get(); }
    void submit(function::BatchRequest& batch_request, PendingCall& pending_call) {
        worker_pool_->submit({0, 0, &batch_request, nullptr, nullptr}, pending_call);
    }
    void collect(function::BatchRequest& batch_request, PendingCall& pending_call) {
        finish_batch(batch_request, status_of(worker_pool_->wait(pending_call)));
    }

    // These throw Refusal. Encrypted rules that come before their key are kept, and loaded when that has come.
    // If the enclave is lost, the first three put an empty one in its place.
    void load(Buffer rule_set);
    Buffer provision(Bytes message);
    Buffer process_channel_message(Bytes message);
    Buffer query(const function::Query& query);
    void add_keys(Bytes key_log);
    void check_rules(Bytes rule_set, uint16_t outputs);
    void set_outputs(uint16_t outputs);
    uint64_t peak_heap();

    // Why the rules that were kept have not been loaded; empty if there are none.
    std::string waiting() const;

    // Loads the image from this folder, and moves the state to it. If it throws, the old one runs on.
    void upgrade(const std::filesystem::path& folder);

    void destroy();  // as Enclave's

private:
    struct Instance {
        Instance(const EnclaveOptions& options, const function::Setup& setup);

        Enclave enclave;
        Ecall<decltype(function_process)> process;
        Ecall<decltype(function_serve)> serve;
        Protection protection = Protection::none;
    };

    static void finish_batch(const function::BatchRequest& batch_request, Status status);
    void with_packets_stopped(const std::function<void()>& work);
    void replace(std::unique_ptr<Instance>& other);
    Buffer exchange(const char* name, Bytes message, bool recover);
    Status offer(Bytes rule_set, std::optional<uint16_t> dry_run);
    void load_kept();

    const EnclaveOptions options_;
    function::Setup setup_;
    std::filesystem::path folder_;  // of the image that runs now
    mutable std::mutex control_;
    std::mutex inside_;                   // for a thread that brings packets
    std::unique_ptr<Instance> instance_;  // replaced only with both held
    const Protection protection_;
    Buffer last_rules_;  // for an enclave that has not taken them yet, or that takes a lost one's place
    Status rules_status_ = Status::ok;
    std::atomic<uint64_t> ecalls_{1};
    std::atomic<uint64_t> load_number_;
    std::unique_ptr<WorkerPool> worker_pool_;  // last, so that its thread ends first
};

}  // namespace egw::host
