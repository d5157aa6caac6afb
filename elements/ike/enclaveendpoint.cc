#include "ike/enclaveendpoint.hh"

#include <chrono>

#include "host/sa_text.hh"
#include "shared/ip_packet.hh"

namespace egw {
namespace {

constexpr unsigned handshakes_in_a_second = 20;  // each stops the packets for a fraction of a millisecond

// No refusal is longer than what it refuses.
constexpr size_t shortest_message = sizeof(MessageType) + sizeof(host::EndpointRefusal);

std::optional<Bytes> channel_datagram(Bytes packet, IpHeader& header) {
    if (!parse_ip_headers(packet, header) || header.protocol != protocol::udp || header.fragment ||
        header.total_size > packet.size()) {
        return std::nullopt;
    }
    const Bytes udp = packet.first(header.total_size).from(header.payload_offset);
    if (udp.size() < udp_header_size || udp.u16(2) != host::endpoint_port) return std::nullopt;
    return udp;
}

}  // namespace

int EnclaveEndpoint::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh)
        .read_mp("ENCLAVE", ElementCastArg(Provisionable::cast_name), enclave_)
        .read_mp("GATEWAY", text_arg(host::parse_address), gateway_)
        .complete();
}

void EnclaveEndpoint::push_batch(int /*port*/, PacketBatch* batch) {
    BatchBuilder others;
    BatchBuilder replies;
    for (Packet *packet = batch->first(), *next = nullptr; packet != nullptr; packet = next) {
        next = packet->next();
        IpHeader header;
        const std::optional<Bytes> udp = channel_datagram(bytes_of(packet), header);
        if (!udp) {
            others.append(packet);
            continue;
        }
        others.push_to(*this, 1);  // before their SA can be taken away
        const Buffer reply = answer(header.source, udp->from(udp_header_size));
        const Path back{header.destination, header.source, host::endpoint_port, udp->u16(0)};
        if (Packet* datagram = reply.empty() ? nullptr : make_udp_packet(back, reply)) replies.append(datagram);
        packet->kill();
    }
    replies.push_to(*this, 0);
    others.push_to(*this, 1);
}

Buffer EnclaveEndpoint::answer(const Address& source, Bytes message) {
    const bool known = source == gateway_ && message.size() >= shortest_message;
    if (!known || (message_type(message) != MessageType::record && !may_start_handshake())) {
        ++counters_[known ? too_often : unknown_source];
        return {};
    }
    host::EndpointRefusal refusal;
    try {
        // A simulation's reports are no obstacle, so the network must not get to try one.
        if (message_type(message) == MessageType::hello && from_this_machine(message))
            throw host::Refusal(Status::wrong_role);
        Buffer reply = enclave_->process_channel_message(message);
        ++counters_[taken];
        last_status_ = Status::ok;
        return reply;
    } catch (const host::Refusal& cause) {
        refusal.status = cause.status;
    } catch (const Malformed&) {
        refusal.status = Status::bad_message;
    } catch (const std::runtime_error&) {
        refusal.status = Status::enclave_failed;
    }
    ++counters_[refused];
    last_status_ = refusal.status;
    MutableBytes(refusal.end_of_message).set(0, message.last(refusal.end_of_message.size()));
    return encode(MessageType::refusal, refusal);
}

bool EnclaveEndpoint::may_start_handshake() {
    const auto now =
        std::chrono::duration_cast<std::chrono::seconds>(std::chrono::steady_clock::now().time_since_epoch());
    if (second_.exchange(now.count()) != now.count()) handshakes_ = 0;
    return ++handshakes_ <= handshakes_in_a_second;
}

void EnclaveEndpoint::take_state(Element* old, ErrorHandler* /*errh*/) {
    const auto* previous = static_cast<EnclaveEndpoint*>(old->cast(class_name()));
    if (previous == nullptr) return;
    for (size_t i = 0; i < counter_count; ++i) counters_[i] = previous->counters_[i].load();
    last_reply_ = previous->last_reply_;
}

DropCounts EnclaveEndpoint::drop_counts() const {
    return {{"stranger", counters_[unknown_source]},
            {"too_often", counters_[too_often]},
            {"refused", counters_[refused]}};
}

int EnclaveEndpoint::write_provision(const String& text, Element* element, void*, ErrorHandler* errh) {
    auto& self = *static_cast<EnclaveEndpoint*>(element);
    return reporting_to(errh, [&] { self.last_reply_ = self.enclave_->provision(host::parse_hex(view(text))); });
}

void EnclaveEndpoint::add_handlers() {
    using Self = EnclaveEndpoint;
    add_reader(this, "count", [](Self& self) { return std::to_string(self.counters_[taken]); });
    add_reader(this, "drops", [](Self& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](Self& self) { return json_of(self.drop_counts()); });
    add_reader(this, "last_error", [](Self& self) {
        const Status status = self.last_status_;
        return std::string(status == Status::ok ? "" : host::Refusal(status).what());
    });
    add_reader(this, "provision", [](Self& self) { return host::to_hex(self.last_reply_); });
    add_write_handler("provision", write_provision, 0);
}

}  // namespace egw
