#include "client/enclaveclient.hh"

#include <poll.h>
#include <sys/timerfd.h>

#include "functions/functionelement.hh"
#include "host/sa_text.hh"
#include "shared/enclave_options.hh"
#include "shared/ip_packet.hh"
#include "shared/registry.hh"
#include "wire/ike/message.hh"

namespace egw {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// What outlives a graph.
struct EnclaveClient::Shared {
    template <typename... Arguments>
    explicit Shared(Buffer declaration, const Arguments&... arguments)
        : declared(std::move(declaration)), enclave(arguments...) {}

    // The alarm is moved only to sooner: one that goes off early finds nothing to do.
    void set_alarm() {
        if (host::ProcessLink* process = enclave.process_link(); process != nullptr && process->has_output())
            turn_at = Clock::now();
        const Clock::time_point due = lost ? Clock::time_point::max() : std::min(turn_at, link.deadline());
        if (due >= alarm_at) return;
        alarm_at = due;
        const int64_t wait = std::max<int64_t>(std::chrono::nanoseconds(due - Clock::now()).count(), 1);
        const itimerspec once{{}, {wait / 1'000'000'000, wait % 1'000'000'000}};
        timerfd_settime(alarm.get(), 0, &once, nullptr);
    }

    const Buffer declared;
    std::mutex mutex;  // guards the rest
    host::ClientEnclave enclave;
    host::ClientLink link{enclave};
    host::Descriptor alarm{timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "timerfd_create"};
    Clock::time_point alarm_at = Clock::time_point::max();
    Clock::time_point turn_at = Clock::time_point::max();  // the program's next
    Buffer last_reply;
    uint32_t exit_status = client::still_running;
    bool lost = false;
    uint64_t refused = 0;
    uint64_t failed = 0;
};

namespace {

Registry<std::string, EnclaveClient::Shared> client_enclaves;

std::optional<Bytes> client_frame_in(Bytes packet) {
    constexpr size_t lead = ipv4_header_size + udp_header_size;
    if (packet.size() < lead + ike::non_esp_marker_size || packet[9] != protocol::udp || packet.u32(lead) != 0)
        return std::nullopt;
    return packet.from(lead + ike::non_esp_marker_size);
}

void write_text(int descriptor, Bytes text) {
    while (!text.empty()) {
        const ssize_t count = write(descriptor, text.data(), text.size());
        if (count < 0 && errno != EINTR && errno != EAGAIN) return;
        if (pollfd room{descriptor, POLLOUT, 0}; count < 0) poll(&room, 1, -1);
        text = text.from(std::max<ssize_t>(count, 0));
    }
}

}  // namespace

void* EnclaveClient::cast(const char* name) {
    return name == std::string_view(cast_name) ? static_cast<Provisionable*>(this) : BatchElement::cast(name);
}

int EnclaveClient::configure(Vector<String>& conf, ErrorHandler* errh) {
    Vector<String> others;
    for (const String& one : conf) {
        if (view(one).starts_with("ARGUMENT ")) {
            setup_.arguments.emplace_back(view(cp_unquote(click_string(view(one).substr(sizeof "ARGUMENT")))));
        } else {
            others.push_back(one);
        }
    }
    std::optional<host::Backend> backend;
    if (Args(others, this, errh)
            .read_mp("PROGRAM", text_arg([](std::string_view text) { return std::string(text); }), program_)
            .read_p("GATEWAY", text_arg(host::parse_address), gateway_)
            .read("BACKEND", text_arg(host::parse_backend), backend)
            .read("LISTENER", number_arg(0, INT32_MAX), listener_)
            .complete() < 0)
        return -1;
    if (gateway_.version == 6) return errh->error("GATEWAY: expected an IPv4 address");
    setup_.endpoint = gateway_.version == 0;
    options_.folder = image_folder();
    return reporting_to(errh, [&] { options_.backend = backend ? *backend : host::default_backend(); });
}

Buffer EnclaveClient::fixed_arguments() const {
    return encode(program_, options_.backend, setup_, static_cast<uint32_t>(listener_));
}

int EnclaveClient::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        shared_ = client_enclaves.find_or_make(name().c_str(), [&] {
            return listener_ >= 0 ? std::make_unique<Shared>(fixed_arguments(), listener_, setup_)
                                  : std::make_unique<Shared>(fixed_arguments(), program_, options_, setup_);
        });
        if (shared_->declared != fixed_arguments())
            throw std::invalid_argument(
                "expected the arguments that it runs with, since a hot-swap cannot change them");
        task_.initialize(this, true);
    });
}

// Runs once, when the graph is live. Until then the old graph is listening.
bool EnclaveClient::run_task(Task* /*task*/) {
    add_select(shared_->alarm.get(), SELECT_READ);
    if (const host::ProcessLink* link = shared_->enclave.process_link())
        add_select(link->descriptor(), SELECT_READ);
    return true;
}

// Packets leave only when the lock is free again, since a stage sends them straight back.
template <typename Work>
void EnclaveClient::with_enclave(Work work) {
    Outputs outputs;
    {
        const std::lock_guard held(shared_->mutex);
        try {
            work(outputs);
            advance_link(outputs);
        } catch (const host::Refusal& refusal) {
            shared_->lost |= refusal.status == Status::enclave_failed;
            if (shared_->lost) {
                shared_->link.leave();
                advance_link(outputs);
            }
        }
        shared_->set_alarm();
    }
    for (const int port : {1, 0}) outputs[port].push_to(*this, port);
}

void EnclaveClient::advance_link(Outputs& outputs) {
    const Path path{{0, 0, 4}, gateway_, nat_traversal_port, nat_traversal_port};
    for (const Buffer& frame : shared_->link.advance(Clock::now())) {
        if (Packet* packet = make_udp_packet(path, join(Buffer(ike::non_esp_marker_size), frame)))
            outputs[0].append(packet);
    }
}

void EnclaveClient::process(std::span<const Slot> slots, bool plain, Outputs& outputs) {
    const auto take = [&](client::OutputType output_type, Bytes bytes) {
        if (output_type > client::OutputType::plaintext)
            return write_text(output_type == client::OutputType::standard_output ? 1 : 2, bytes);
        if (Packet* packet = make_ip_packet(bytes))
            outputs[output_type == client::OutputType::plaintext ? 1 : 0].append(packet);
    };
    const Clock::time_point now = Clock::now();
    shared_->failed += slots.size();  // until the call has returned
    shared_->turn_at = now + 100ms;
    const client::Result result = shared_->enclave.process(now.time_since_epoch() / 1ms, slots, plain, take);
    shared_->failed -= slots.size();
    shared_->refused += result.refused;
    shared_->exit_status = result.exit_status;
    shared_->turn_at = result.wake_in == client::no_wake ? Clock::time_point::max() : now + result.wake_in * 1ms;
}

void EnclaveClient::push_batch(int port, PacketBatch* batch) {
    with_enclave([&](Outputs& outputs) {
        Slot slots[limits::batch];
        size_t count = 0;
        for (Packet* packet = batch->first(); packet != nullptr; packet = packet->next()) {
            const std::optional<Bytes> frame = port == 0 ? client_frame_in(bytes_of(packet)) : std::nullopt;
            if (!frame) slots[count++] = {const_cast<uint8_t*>(packet->data()), packet->length(), 0};
            if (count == limits::batch || (frame && count != 0))
                process({slots, std::exchange(count, 0)}, port == 1, outputs);
            if (frame && !setup_.endpoint) shared_->link.receive(Clock::now(), *frame);
        }
        process({slots, count}, port == 1, outputs);
    });
    for (Packet* packet = batch->first(); packet != nullptr;) std::exchange(packet, packet->next())->kill();
}

void EnclaveClient::selected(int descriptor, int /*mask*/) {
    with_enclave([&](Outputs& outputs) {
        uint64_t expirations = 0;
        if (descriptor == shared_->alarm.get() && read(descriptor, &expirations, sizeof expirations) > 0)
            shared_->alarm_at = Clock::time_point::max();
        process({}, false, outputs);
    });
}

Buffer EnclaveClient::provision(Bytes message) {
    const std::lock_guard held(shared_->mutex);
    return shared_->last_reply = shared_->enclave.provision(message);
}

Buffer EnclaveClient::process_channel_message(Bytes message) {
    const std::lock_guard held(shared_->mutex);
    shared_->turn_at = Clock::now();  // the program may now have its address
    shared_->set_alarm();
    return shared_->enclave.process_channel_message(message);
}

void EnclaveClient::activate_chain(std::string_view text) {
    using client::Intent;
    const std::vector<std::string_view> words = host::split(text, " \t\r\n");
    if (words.empty()) throw std::invalid_argument("expected a configuration in hex, and its stages' names");
    std::vector<host::FunctionEnclave*> stages;
    for (const std::string_view word : std::span(words).subspan(1)) {
        Element* element = router()->find(click_string(word), this);
        void* stage = element != nullptr ? element->cast(FunctionElement::cast_name) : nullptr;
        if (stage == nullptr) throw std::invalid_argument("expected the names of functions in the graph");
        stages.push_back(&static_cast<FunctionElement*>(stage)->live());
    }

    const std::lock_guard held(shared_->mutex);
    host::ClientEnclave& enclave = shared_->enclave;
    enclave.call(Intent::configure, host::parse_hex(words.front()));
    for (host::FunctionEnclave* stage : stages) {
        const Buffer answer = stage->process_channel_message(enclave.call(Intent::connect_stage).messages.at(0));
        stage->process_channel_message(enclave.call(Intent::prove_stage, answer).messages.at(0));
    }
    const client::Reply activated = enclave.call(Intent::activate_chain);
    shared_->link.prove(Clock::now(), activated.version);
    shared_->set_alarm();
    for (size_t i = 0; i < stages.size(); ++i) stages[i]->process_channel_message(activated.messages.at(i));
}

DropCounts EnclaveClient::drop_counts() const {
    const std::lock_guard held(shared_->mutex);
    return {{"refused", shared_->refused}, {"enclave_failed", shared_->failed}};
}

void EnclaveClient::add_handlers() {
    using Self = EnclaveClient;
    add_reader(this, "backend", [](Self& self) { return name_of(self.options_.backend); });
    add_reader(this, "protection", [](Self& self) { return host::describe(self.shared_->enclave.protection()); });
    add_reader(this, "protection_code",
               [](Self& self) { return host::code_of(self.shared_->enclave.protection()); });
    add_reader(this, "drops", [](Self& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](Self& self) { return json_of(self.drop_counts()); });
    add_reader(this, "started", [](Self& self) {
        const std::lock_guard held(self.shared_->mutex);
        const host::ProcessLink* link = self.shared_->enclave.process_link();
        return link == nullptr || link->started() ? "true" : "false";
    });
    add_reader(this, "state", [](Self& self) {
        const std::lock_guard held(self.shared_->mutex);
        return self.shared_->link.to_json();
    });
    add_reader(this, "exit_status", [](Self& self) {
        const std::lock_guard held(self.shared_->mutex);
        const uint32_t status = self.shared_->exit_status;
        return self.shared_->lost ? "lost" : status == client::still_running ? "" : std::to_string(status);
    });
    add_reader(this, "provision", [](Self& self) {
        const std::lock_guard held(self.shared_->mutex);
        return host::to_hex(self.shared_->last_reply);
    });

    add_writer(this, "provision", [](Self& self, std::string_view text) { self.provision(host::parse_hex(text)); });
    add_writer(this, "configure", [](Self& self, std::string_view text) { self.activate_chain(text); });
    add_writer(this, "connect", [](Self& self, std::string_view /*text*/) {
        if (self.setup_.endpoint)
            throw std::invalid_argument("expected a GATEWAY; an endpoint is called by its own");
        const std::lock_guard held(self.shared_->mutex);
        self.shared_->enclave.call(client::Intent::connect);  // which is refused unless it has been admitted
        self.shared_->link.start(Clock::now());
        self.shared_->set_alarm();
    });
    add_writer(this, "leave", [](Self& self, std::string_view /*text*/) {
        self.with_enclave([&](Outputs& /*outputs*/) { self.shared_->link.leave(); });
    });
    add_writer(this, "destroy", [](Self& self, std::string_view /*text*/) {
        const std::lock_guard held(self.shared_->mutex);
        self.shared_->enclave.destroy();
        self.shared_->lost = true;
    });
}

}  // namespace egw
