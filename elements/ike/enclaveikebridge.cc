#include "ike/enclaveikebridge.hh"

#include "esp/listing_handler.hh"
#include "functions/functionelement.hh"
#include "host/client_frame.hh"
#include "host/sa_text.hh"
#include "shared/ip_packet.hh"
#include "shared/registry.hh"
#include "wire/ike/limits.hh"
#include "wire/ike/message.hh"

namespace egw {
namespace {

Registry<std::string, AgentLink> links;

constexpr uint8_t keepalive[] = {0xff};  // RFC 3948 2.3

// Before any parsing, so that ESP passes at the cost of a few loads.
bool surely_esp(Bytes packet) {
    if (packet.size() < ipv4_header_size + udp_header_size + ike::non_esp_marker_size || packet[0] != 0x45)
        return false;
    return packet[9] != protocol::udp ||
           (packet.u16(22) == nat_traversal_port && packet.u32(28) != 0 && packet.u16(24) >= 12);
}

Packet* to_packet(const host::Datagram& datagram) {
    const Path& path = datagram.path;
    if (!path.local.valid() || path.remote.version != path.local.version) return nullptr;
    const Buffer marker(path.local_port == nat_traversal_port ? ike::non_esp_marker_size : 0);
    return make_udp_packet(path,
                           datagram.message.empty() ? copy_of({keepalive, 1}) : join(marker, datagram.message));
}

std::string stages_of(const EnclaveESP& esp) {
    std::string list;
    for (const auto& [name, stage] : esp.stages)
        list += (list.empty() ? "\"" : ",\"") + name + "\":" + std::to_string(stage->load_number());
    return "{" + list + "}";
}

// With the lock on its children held.
Status control_child(SharedEsp& esp, const SaCommand& command) {
    if (command.what == SaCommandType::remove) esp.lifetimes.forget(command.child);
    esp.accounts.control_sa(command);
    return esp.enclave.control_sa(command);
}

void remove_expired(SharedEsp& esp) try {
    if (esp.background.busy()) return;  // the timer stays readable
    const std::lock_guard held(esp.children);
    for (const uint32_t child : esp.lifetimes.take_expired(64))
        control_child(esp, {child, SaCommandType::remove, 0, {}});
} catch (const host::Refusal&) {  // the enclave is lost, and its SAs with it
    return;
}

}  // namespace

int EnclaveIKEBridge::configure(Vector<String>& conf, ErrorHandler* errh) {
    const auto path = text_arg([](std::string_view text) { return std::string(text); });
    if (Args(conf, this, errh)
            .read_mp("ENCLAVE", ElementCastArg("EnclaveESP"), esp_)
            .read_mp("AGENT", path, path_)
            .read("ENDPOINTS", flag_arg(), endpoints_)
            .complete() < 0)
        return -1;
    for (int i = 0; i < router()->nelements(); ++i) {
        const auto* other = static_cast<EnclaveIKEBridge*>(router()->element(i)->cast(class_name()));
        if (other != nullptr && other != this && (other->esp_ == esp_ || other->path_ == path_))
            return errh->error("expected an ENCLAVE and an AGENT of its own, but %s has one of them",
                               other->name().c_str());
    }
    return 0;
}

int EnclaveIKEBridge::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        link_ = links.find_or_make(path_, [&] { return std::make_unique<AgentLink>(path_); });
        esp_->report_to(link_);
        FrameElement::initialize(errh);
        task_.initialize(this, true);
    });
}

// Runs once, when the graph is live. Until then the old graph is listening.
bool EnclaveIKEBridge::run_task(Task* /*task*/) {
    link_->serve(esp_->live().load_number);
    add_select(link_->descriptor(), SELECT_READ);
    add_select(esp_->live().lifetimes.descriptor(), SELECT_READ);
    add_select(esp_->live().unanswered.descriptor(), SELECT_READ);
    return true;
}

void EnclaveIKEBridge::selected(int descriptor, int /*mask*/) {
    if (host::UnansweredSas& unanswered = esp_->live().unanswered; descriptor == unanswered.descriptor()) {
        for (const uint32_t child : unanswered.take_due())
            link_->report({child, SaEvent::Kind::unanswered, 0, {}, {}});
        return;
    }
    if (descriptor != link_->descriptor()) return remove_expired(esp_->live());
    BatchBuilder datagrams;
    for (const host::BridgeMessage& message : link_->receive(64)) {
        if (message.hold && message.hold->hold) link_->early.expect(message.hold->child);
        if (message.hold && !message.hold->hold) {
            datagrams.push_to(*this, 0);  // an endpoint's keys go ahead of the packets for them
            release(message.hold->child);
        }
        if (!message.datagram) continue;
        Packet* packet = to_packet(*message.datagram);
        ++counters_[packet != nullptr ? sent : bad_length];
        if (packet != nullptr) datagrams.append(packet);
    }
    datagrams.push_to(*this, 0);
}

void EnclaveIKEBridge::release(uint32_t child) {
    BatchBuilder batch;
    for (const Buffer& bytes : link_->early.release(child)) {
        if (Packet* packet = make_ip_packet(bytes)) batch.append(packet);
        if (++counters_[held] % 32 == 0) batch.push_to(*this, 1);
    }
    batch.push_to(*this, 1);
}

void EnclaveIKEBridge::push_batch(int /*port*/, PacketBatch* batch) {
    BatchBuilder others;
    for (Packet *packet = batch->first(), *next = nullptr; packet != nullptr; packet = next) {
        next = packet->next();
        if ((link_->early.expecting() || !surely_esp(bytes_of(packet))) && take(bytes_of(packet))) {
            packet->kill();
        } else {
            others.append(packet);
        }
    }
    others.push_to(*this, 1);
}

bool EnclaveIKEBridge::push_frames(FrameBatch& batch) {
    if (batch.start == FrameBatch::Start::ethernet || link_->early.expecting()) return false;
    for (size_t i = 0; i < batch.count; ++i) {
        if (unlikely(!surely_esp(batch.bytes(i)))) return false;
    }
    output_frames(1, batch);
    return true;
}

// RFC 3948 2 and RFC 7296 2.23. False if the packet is to go on.
bool EnclaveIKEBridge::take(Bytes packet) {
    IpHeader header;
    if (!parse_ip_packet(packet, header) || header.fragment) return false;
    const Bytes udp = packet.first(header.total_size).from(header.payload_offset);
    if (header.protocol == protocol::esp)
        return udp.size() >= esp_header_size && link_->early.keep(udp.u32(0), packet);
    if (header.protocol != protocol::udp) return false;
    if (udp.size() < udp_header_size) return false;
    const bool from_endpoint = endpoints_ && udp.u16(2) == host::endpoint_port;
    if (udp.u16(2) != ike::port && udp.u16(2) != nat_traversal_port && !from_endpoint) return false;
    Bytes message = udp.from(udp_header_size);
    if (udp.u16(2) == nat_traversal_port) {
        if (same(message, {keepalive, 1})) {
            ++counters_[keepalives];
            return true;
        }
        if (message.size() < ike::non_esp_marker_size) return false;
        if (message.u32(0) != 0) return link_->early.keep(message.u32(0), packet);
        message = message.from(ike::non_esp_marker_size);
    }

    const std::optional<ike::Header> start = ike::read_header(message);
    const bool from_client = endpoints_ && udp.u16(2) == nat_traversal_port && host::is_client_frame(message);
    if ((!start && !from_endpoint && !from_client) || udp.u16(4) != udp.size() ||
        message.size() > limits::ike_size) {
        ++counters_[bad_length];
        return true;
    }
    host::Datagram datagram{{header.destination, header.source, udp.u16(2), udp.u16(0)}, copy_of(message)};
    const AgentLink::Sent result =
        link_->send({std::move(datagram), std::nullopt}, from_client || (start && start->receiver_spi() == 0));
    ++counters_[result == AgentLink::Sent::ok         ? passed
                : result == AgentLink::Sent::no_agent ? no_agent
                                                      : agent_busy];
    return true;
}

void EnclaveIKEBridge::take_state(Element* old, ErrorHandler* /*errh*/) {
    const auto* previous = static_cast<EnclaveIKEBridge*>(old->cast(class_name()));
    if (previous == nullptr) return;
    for (size_t i = 0; i < counter_count; ++i) counters_[i] = previous->counters_[i].load();
    last_reply_ = previous->last_reply_;
    last_stage_reply_ = previous->last_stage_reply_;
    parts_ = previous->parts_;
}

DropCounts EnclaveIKEBridge::drop_counts() const {
    return {{"no_agent", counters_[no_agent]},
            {"agent_busy", counters_[agent_busy]},
            {"bad_length", counters_[bad_length]}};
}

int EnclaveIKEBridge::write_channel(const String& text, Element* element, void*, ErrorHandler* errh) {
    auto& self = *static_cast<EnclaveIKEBridge*>(element);
    return reporting_to(errh, [&] {
        if (const auto message = self.parts_.add(view(text), limits::pairing_size))
            self.last_reply_ = self.esp_->live().enclave.process_channel_message(*message);
    });
}

int EnclaveIKEBridge::write_stage(const String& text, Element* element, void*, ErrorHandler* errh) {
    auto& self = *static_cast<EnclaveIKEBridge*>(element);
    return reporting_to(errh, [&] {
        const std::string_view name = view(text).substr(0, view(text).find(' '));
        const auto found = self.esp_->stages.find(name);
        if (found == self.esp_->stages.end())
            throw std::invalid_argument("expected the name of a stage, as `stages` has it");
        self.last_stage_reply_ =
            found->second->live().process_channel_message(host::parse_hex(view(text).substr(name.size())));
    });
}

template <SaCommandType what>
int EnclaveIKEBridge::control_sa(const String& text, Element* element, void*, ErrorHandler* errh) {
    Vector<String> conf;
    cp_argvec(text, conf);
    SaCommand command{0, what, 0, {}};
    Args args(conf, element, errh);
    args.read_mp("SPI", number_arg(limits::min_spi, UINT32_MAX), command.child);
    if (what == SaCommandType::move) {
        args.read_mp("REMOTE", text_arg(host::parse_address), command.address)
            .read_mp("PORT", number_arg(1, UINT16_MAX), command.port);
    }
    if (args.complete() < 0) return -1;
    return reporting_to(errh, [&] {
        SharedEsp& esp = static_cast<EnclaveIKEBridge*>(element)->esp_->live();
        const std::lock_guard held(esp.children);
        const Status status = control_child(esp, command);
        const bool deletes = what == SaCommandType::stop_sending || what == SaCommandType::remove;
        if (!deletes || status != Status::no_such_sa) host::require_ok(status);
    });
}

int EnclaveIKEBridge::open_account(const String& text, Element* element, void*, ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        const size_t space = view(text).find(' ');
        if (space == std::string_view::npos) throw std::invalid_argument("expected an SPI, a space and a name");
        SharedEsp& esp = static_cast<EnclaveIKEBridge*>(element)->esp_->live();
        const std::lock_guard held(esp.children);
        esp.accounts.open(host::parse_number(view(text).substr(0, space), limits::min_spi, UINT32_MAX),
                          std::string(view(text).substr(space + 1, limits::identity_size)));
    });
}

void EnclaveIKEBridge::add_handlers() {
    using Self = EnclaveIKEBridge;
    add_reader(this, "count", [](Self& self) { return std::to_string(self.counters_[passed]); });
    add_reader(this, "sent", [](Self& self) { return std::to_string(self.counters_[sent]); });
    add_reader(this, "held", [](Self& self) { return std::to_string(self.counters_[held]); });
    add_reader(this, "keepalives", [](Self& self) { return std::to_string(self.counters_[keepalives]); });
    add_reader(this, "drops", [](Self& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](Self& self) { return json_of(self.drop_counts()); });
    add_reader(this, "connected", [](Self& self) { return self.link_->connected() ? "true" : "false"; });
    add_listing<&SharedEsp::child_listing>(this, "children");
    add_reader(this, "channel", [](Self& self) { return host::to_hex(self.last_reply_); });
    add_reader(this, "enclave", [](Self& self) { return std::string(self.esp_->name().c_str()); });
    add_reader(this, "agent", [](Self& self) { return self.path_; });
    add_reader(this, "background_channel", [](Self& self) {
        return self.live().background.busy() ? std::string("busy") : self.live().background.reply();
    });
    add_writer(this, "background_channel",
               [](Self& self, std::string_view text) { self.live().background.write(text); });
    add_reader(this, "stages", [](Self& self) { return stages_of(*self.esp_); });
    add_reader(this, "stage", [](Self& self) { return host::to_hex(self.last_stage_reply_); });
    add_writer(this, "expire", [](Self& self, std::string_view text) {
        const std::vector<std::string_view> words = host::split(text, " ");
        if (words.size() != 2) throw std::invalid_argument("expected an SPI, a space and milliseconds");
        SharedEsp& esp = self.esp_->live();
        const std::lock_guard held(esp.children);
        esp.lifetimes.set(host::parse_number(words[0], limits::min_spi, UINT32_MAX),
                          std::chrono::milliseconds(host::parse_number(words[1], 0, uint64_t{1} << 42)));
    });
    add_write_handler("stage", write_stage, 0);
    add_write_handler("accounts", open_account, 0);
    add_listing<&SharedEsp::accounts>(this, "accounts");
    add_write_handler("channel", write_channel, 0);
    add_write_handler("send", control_sa<SaCommandType::send>, 0);
    add_write_handler("stand_by", control_sa<SaCommandType::stand_by>, 0);
    add_write_handler("stop_sending", control_sa<SaCommandType::stop_sending>, 0);
    add_write_handler("delete", control_sa<SaCommandType::remove>, 0);
    add_write_handler("move", control_sa<SaCommandType::move>, 0);
}

}  // namespace egw
