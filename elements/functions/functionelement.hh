// What the network functions share: a batch in, through an enclave of the element's own, batches out.
// functions/enclavefirewall.hh has the manual of their arguments and handlers.
#pragma once

#include "esp/enclaveesp.hh"
#include "host/function_enclave.hh"
#include "shared/backlog.hh"
#include "shared/drop_reasons.hh"
#include "shared/message_parts.hh"

namespace egw {

// What outlives a graph.
struct SharedFunction {
    SharedFunction(host::EnclaveOptions options, function::Setup setup)
        : enclave(std::move(options), std::move(setup)) {}

    host::FunctionEnclave enclave;
    std::optional<size_t> declared;  // a hash of the last graph's RULES
    std::atomic<uint64_t> counts[function::reason_count] = {};
    std::atomic<bool> has_key_log{false};  // so the IDS may defer packets
    Buffer last_reply;                     // these three are the handlers'
    Buffer last_report;
    MessageParts parts;
};

class FunctionElement : public PushElement, private Backlog::Owner {
public:
    static constexpr const char* cast_name = "FunctionElement";

    void* cast(const char* name) override {
        return name == std::string_view(cast_name) ? this : BatchElement::cast(name);
    }
    const char* port_count() const override;

    int configure(Vector<String>& conf, ErrorHandler* errh) override;
    int initialize(ErrorHandler* errh) override;
    bool run_task(Task* task) override;
    void add_handlers() override;

    void push_batch(int port, PacketBatch* batch) override;

    // As EnclaveESP's: the first call is what loads this graph's rules.
    host::FunctionEnclave& live() {
        if (!live_.load(std::memory_order_acquire)) go_live();
        return shared_->enclave;
    }

    // Of its enclave; 0 if that is lost.
    uint64_t load_number();

protected:
    enum class Shape {
        filter,         // IP packets, to output 0 or the rejects
        router,         // IP packets, to any output
        bridge,         // frames, from and to any port
        secure_bridge,  // whose copies of a frame differ
    };

    FunctionElement(const char* kind, Shape shape) : shape_(shape) { setup_.kind = kind; }

    // Keeps a packet that the enclave has deferred. False if it cannot.
    virtual bool defer(Packet* /*packet*/) { return false; }

    SharedFunction& shared() const { return *shared_; }

private:
    using Outputs = std::array<BatchBuilder, limits::function_ports + 1>;

    static Buffer read_rule_set(const std::string& path);
    void go_live();
    void prepare(EnclaveBatch& enclave_batch, int input) const;
    void collect(EnclaveBatch& enclave_batch) override;
    void push_results(EnclaveBatch& enclave_batch);
    void push_to_other_outputs(Packet* arrival, WritablePacket* result, const function::PacketVerdict& verdict,
                               int input, Reader& copies, Outputs& outputs);
    void push_copies(const Packet* arrival, size_t count, Reader& copies, Outputs& outputs) const;
    void report_unlinked() const;

    std::string query(function::QueryType type);
    std::string all_alerts();
    DropCounts drop_counts() const;

    const Shape shape_;
    host::EnclaveOptions options_;
    function::Setup setup_;
    EnclaveESP* gateway_ = nullptr;
    bool capture_time_ = false;
    std::string rules_path_;
    std::optional<Buffer> new_rules_;  // until the graph is live
    std::shared_ptr<SharedFunction> shared_;
    std::atomic<bool> live_{false};
    std::mutex going_live_;
    Task task_{this};
};

}  // namespace egw
