#include "functions/functionelement.hh"

#include <fstream>

#include "shared/enclave_options.hh"
#include "shared/registry.hh"

namespace egw {
namespace {

using function::PacketVerdict;
using function::Reason;

Registry<std::string, SharedFunction> functions;

// It starts as the wall clock, and no later step of that moves it.
uint64_t steady_time() {
    using namespace std::chrono;
    static const auto offset = system_clock::now().time_since_epoch() - steady_clock::now().time_since_epoch();
    return nanoseconds(steady_clock::now().time_since_epoch() + offset).count();
}

size_t hash_of(Bytes bytes) {
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

const char* FunctionElement::port_count() const {
    return shape_ == Shape::filter ? "1/1-2" : shape_ == Shape::router ? "1/1-65" : "1-64/1-65";
}

int FunctionElement::configure(Vector<String>& conf, ErrorHandler* errh) {
    const auto path = text_arg([](std::string_view text) { return std::string(text); });
    std::string images;
    bool rejects = shape_ == Shape::filter && noutputs() == 2;
    EnclaveArguments running;
    EnclaveArguments::rejoin(conf);
    Args args(conf, this, errh);
    if (shape_ != Shape::filter) args.read("REJECTS", flag_arg(), rejects);
    if (running.read(args, options_)
            .read_p("RULES", path, rules_path_)
            .read("GATEWAY", ElementCastArg("EnclaveESP"), gateway_)
            .read("CAPACITY", number_arg(1, limits::entries), setup_.capacity)
            .read("CAPTURE_TIME", flag_arg(), capture_time_)
            .read("IMAGES", path, images)
            .complete() < 0) {
        return -1;
    }
    return reporting_to(errh, [&] {
        running.settle(options_);
        if (options_.worker_pool.workers > 1)
            throw std::invalid_argument("WORKER_CPUS: expected one, for the one worker");
        if (!images.empty()) options_.folder = std::filesystem::absolute(images);
        options_.large = setup_.capacity > limits::usual_entries;
        setup_.outputs = noutputs() - (rejects ? 1 : 0);
        if (setup_.outputs == 0 || setup_.outputs > limits::function_ports)
            throw std::invalid_argument("expected 1 to 64 outputs, besides one for REJECTS");
        const std::string_view whole = view(name());
        if (gateway_ != nullptr && !gateway_->stages.emplace(whole.substr(whole.rfind('/') + 1), this).second)
            throw std::invalid_argument("GATEWAY: it has another stage whose name ends as this one's");
    });
}

Buffer FunctionElement::read_rule_set(const std::string& path) {
    std::error_code error;
    const size_t size = std::filesystem::file_size(path, error);
    if (!error && size > limits::rule_set_size - 16) throw std::invalid_argument("expected a file of under 64 MB");
    Buffer content(error ? 0 : size);
    if (error || !std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(content.data()), size))
        throw std::invalid_argument(
            "cannot read the file: " + (error ? error.message() : std::string(strerror(errno))) +
            (path.starts_with('/') ? "" : "; its path starts at the router's folder"));
    const Bytes label = text_bytes(function::rule_set_label);
    if (size < label.size() || !same(Bytes(content).first(label.size()), label))
        throw std::invalid_argument("expected a signed rule set; `enclavegw rules sign` makes one of a text file");
    return content;
}

// An enclave that this graph has made is nobody else's yet, so its rules need no dry run.
int FunctionElement::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        bool made = false;
        shared_ = functions.find_or_make(declaration().c_str(), [&] {
            auto loaded = std::make_unique<SharedFunction>(options_, setup_);
            click_chatter("%s: backend %s, %s", name().c_str(), name_of(options_.backend),
                          host::describe(loaded->enclave.protection()));
            made = true;
            return loaded;
        });
        host::FunctionEnclave& enclave = shared_->enclave;
        require_same(enclave.options(), options_);
        if (enclave.capacity() != setup_.capacity) {
            throw std::invalid_argument("CAPACITY: expected " + std::to_string(enclave.capacity()) +
                                        ", since a hot-swap cannot change it");
        }
        task_.initialize(this, true);
        if (rules_path_.empty()) return;
        try {
            Buffer rules = read_rule_set(rules_path_);
            if (made) {
                shared_->declared = hash_of(rules);
                enclave.load(std::move(rules));
            } else if (shared_->declared != hash_of(rules)) {
                enclave.check_rules(rules, setup_.outputs);
                new_rules_ = std::move(rules);
            }
        } catch (const std::exception& error) {
            throw std::invalid_argument(std::string("RULES: ") + error.what());
        }
    });
}

bool FunctionElement::run_task(Task* /*task*/) {
    live();
    return true;
}

void FunctionElement::go_live() {
    const std::lock_guard held(going_live_);
    if (live_) return;
    shared_->enclave.set_outputs(setup_.outputs);
    if (std::optional<Buffer> rules = std::exchange(new_rules_, std::nullopt)) {
        ErrorHandler* log = ErrorHandler::default_handler();
        shared_->declared = hash_of(*rules);
        if (reporting_to(log, [&] { shared_->enclave.load(std::move(*rules)); }) < 0)
            log->error("%s: the graph is live with the rules that it had before", name().c_str());
    }
    live_ = true;
}

void FunctionElement::push_batch(int port, PacketBatch* batch) {
    ReadTicket::wait_to_send();  // a function has state, and may number its packets
    host::FunctionEnclave& enclave = live();
    if (enclave.worker_pool() != nullptr) {
        Backlog::Scope scope;
        for (Packet* rest = batch->first(); rest != nullptr;) {
            EnclaveBatch& enclave_batch = scope.add(*this, *enclave.worker_pool(), rest, limits::batch / 2);
            prepare(enclave_batch, port);
            enclave.submit(enclave_batch.batch_request, enclave_batch.pending_call);
        }
        return;
    }
    for (Packet* rest = batch->first(); rest != nullptr;) {
        EnclaveBatch enclave_batch;
        rest = enclave_batch.take(rest, limits::batch);
        prepare(enclave_batch, port);
        enclave.process(enclave_batch.batch_request);
        push_results(enclave_batch);
    }
}

void FunctionElement::prepare(EnclaveBatch& enclave_batch, int input) const {
    size_t copies = 0;
    const size_t of_each =
        shape_ == Shape::secure_bridge && setup_.outputs > 2 ? setup_.outputs - 1 : shared_->has_key_log.load();
    if (of_each != 0) {
        for (size_t i = 0; i < enclave_batch.count; ++i)
            copies +=
                (sizeof(function::CopyHeader) + enclave_batch.slots[i].size + limits::macsec_growth) * of_each;
        if (enclave_batch.copies_size < copies)
            enclave_batch.copies.reset(new uint8_t[enclave_batch.copies_size = copies]);
    }
    const uint64_t time = capture_time_ ? enclave_batch.arrivals[0]->timestamp_anno().nsecval() : steady_time();
    enclave_batch.batch_request = {time,
                                   enclave_batch.slots,
                                   enclave_batch.verdicts,
                                   enclave_batch.copies.get(),
                                   static_cast<uint32_t>(copies),
                                   static_cast<uint16_t>(enclave_batch.count),
                                   static_cast<uint16_t>(input)};
}

void FunctionElement::collect(EnclaveBatch& enclave_batch) {
    shared_->enclave.collect(enclave_batch.batch_request, enclave_batch.pending_call);
    push_results(enclave_batch);
}

void FunctionElement::push_results(EnclaveBatch& enclave_batch) {
    Outputs outputs;
    Reader copies({enclave_batch.batch_request.copies_out, enclave_batch.batch_request.copies_size});
    size_t passed = 0;
    for (size_t i = 0; i < enclave_batch.count; ++i) {
        const PacketVerdict verdict = enclave_batch.verdicts[i];
        WritablePacket* result = enclave_batch.results[i];
        if (unlikely(verdict.reason != Reason::ok || verdict.output >= setup_.outputs)) {
            push_to_other_outputs(enclave_batch.arrivals[i], result, verdict, enclave_batch.batch_request.input,
                                  copies, outputs);
            continue;
        }
        if (unlikely(result != enclave_batch.arrivals[i])) enclave_batch.arrivals[i]->kill();
        result->change_headroom_and_length(result->headroom(), verdict.size);
        if (shape_ <= Shape::router) annotate_ip(result);
        if (verdict.gateway != 0)
            MutableBytes(result->anno_u8() + DST_IP_ANNO_OFFSET, DST_IP_ANNO_SIZE).set_u32(0, verdict.gateway);
        outputs[verdict.output].append(result);
        ++passed;
    }
    shared_->counts[static_cast<size_t>(Reason::ok)].fetch_add(passed, std::memory_order_relaxed);
    for (int port = 0; port <= setup_.outputs; ++port) outputs[port].push_to(*this, port);
}

// For a reject, a deferred packet, and a frame that goes to several outputs. A hot-swap may have taken a rule's
// output away.
void FunctionElement::push_to_other_outputs(Packet* arrival, WritablePacket* result, const PacketVerdict& verdict,
                                            int input, Reader& copies, Outputs& outputs) {
    if (result != arrival && result != nullptr) result->kill();
    if (verdict.reason == Reason::ok && verdict.output == function::deferred) {
        push_copies(arrival, verdict.size, copies, outputs);
        if (defer(arrival)) return;
    }
    const Reason reason = verdict.reason != Reason::ok || verdict.output > function::deferred ? verdict.reason
                          : verdict.output == function::deferred                              ? Reason::no_room
                                                                                              : Reason::no_route;
    ++shared_->counts[static_cast<size_t>(reason)];
    if (reason == Reason::enclave_failed || reason == Reason::unknown_sa) report_unlinked();
    if (reason != Reason::ok) return outputs[setup_.outputs].append(arrival);

    for (int output = 0; verdict.output == function::flooded && output < setup_.outputs; ++output) {
        if (Packet* copy = output != input ? arrival->clone() : nullptr) outputs[output].append(copy);
    }
    if (verdict.output == function::copied) push_copies(arrival, verdict.size, copies, outputs);
    arrival->kill();
}

void FunctionElement::push_copies(const Packet* arrival, size_t count, Reader& copies, Outputs& outputs) const {
    for (; count != 0; --count) {
        const auto heading = copies.take(sizeof(function::CopyHeader)).load<function::CopyHeader>(0);
        if (WritablePacket* copy =
                Packet::make(link_headroom, copies.take(heading.size).data(), heading.size, limits::esp_growth)) {
            copy->copy_annotations(arrival);
            if (shape_ == Shape::filter) annotate_ip(copy);
            outputs[heading.output].append(copy);
        }
    }
}

void FunctionElement::report_unlinked() const {
    if (gateway_ != nullptr) gateway_->report({0, SaEvent::Kind::stage_unlinked, 0, {}, {}});
}

}  // namespace egw
