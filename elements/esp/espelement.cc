#include "esp/espelement.hh"

#include <random>

#include "shared/ip_packet.hh"

namespace egw {
namespace {

// For a counter that only this thread changes.
void add(std::atomic<uint64_t>& counter, uint64_t more) {
    counter.store(counter.load(std::memory_order_relaxed) + more, std::memory_order_relaxed);
}

bool too_long(const Outcome& outcome) {
    return outcome.mtu != 0 && outcome.size > outcome.mtu;
}

// Whether it is one packet, for output 0.
bool is_plain(const Outcome& outcome) {
    return outcome.verdict == Verdict::ok && !outcome.onward && outcome.interface_id == 0 && !too_long(outcome);
}

std::optional<SaEvent> event_for(Bytes packet, Verdict verdict) {
    IpHeader header;
    using Kind = SaEvent::Kind;
    if (verdict == Verdict::enclave_failed) return SaEvent{0, Kind::enclave_lost, 0, {}, {}};
    const Kind kind = verdict == Verdict::no_sa         ? Kind::no_sa
                      : verdict == Verdict::unknown_spi ? Kind::unknown_spi
                      : verdict == Verdict::refused     ? Kind::refused
                                                        : Kind::none;
    if (kind == Kind::none || !parse_ip_headers(packet, header)) return std::nullopt;
    SaEvent event{0, kind, 0, header.source, header.destination};
    const Bytes payload = packet.from(header.payload_offset);
    const size_t spi_offset = header.protocol == protocol::udp ? udp_header_size : 0;
    if (kind == Kind::unknown_spi && payload.size() >= spi_offset + esp_header_size) {
        event.port = spi_offset != 0 ? payload.u16(0) : 0;
        event.spi = payload.u32(spi_offset);
    }
    return event;
}

// RFC 8200 4.5. Only the source may fragment IPv6, and Click has no element for it.
template <typename Emit>
void fragment_ipv6(Packet* whole, size_t mtu, Emit emit) {
    constexpr size_t headers = ipv6_header_size + 8;
    static std::atomic<uint32_t> last_identification{std::random_device()()};
    const uint32_t identification = ++last_identification;
    const Bytes payload = bytes_of(whole).from(ipv6_header_size);
    const size_t step = (mtu - headers) / 8 * 8;
    for (size_t offset = 0; offset < payload.size(); offset += step) {
        const Bytes part = payload.slice(offset, std::min(step, payload.size() - offset));
        WritablePacket* fragment = Packet::make(link_headroom, nullptr, headers + part.size(), 0);
        if (fragment == nullptr) break;
        const MutableBytes bytes(fragment->data(), fragment->length());
        bytes.set(0, bytes_of(whole).first(ipv6_header_size));
        bytes.set_u16(4, bytes.size() - ipv6_header_size);
        bytes.set_u16(ipv6_header_size, bytes[6] << 8);
        bytes[6] = protocol::fragment;
        bytes.set_u16(ipv6_header_size + 2, offset | (offset + step < payload.size() ? 1 : 0));
        bytes.set_u32(ipv6_header_size + 4, identification);
        bytes.set(headers, part);
        fragment->copy_annotations(whole);
        emit(fragment);
    }
    whole->kill();
}

// A result over its path's MTU is the ESP packets for several fragments, or one packet that is still to be
// fragmented: by the graph, if it is IPv4.
template <typename Emit>
void split(WritablePacket* result, size_t mtu, Emit emit) {
    IpHeader header;
    Bytes rest = bytes_of(result);
    if (!parse_ip_headers(rest, header) || header.total_size == rest.size())
        return header.version() == 6 ? fragment_ipv6(result, mtu, emit) : emit(result);
    for (; parse_ip_packet(rest, header); rest = rest.from(header.total_size)) {
        if (WritablePacket* packet = make_ip_packet(rest.first(header.total_size), result)) emit(packet);
    }
    result->kill();
}

}  // namespace

void ESPElement::push_batch(int /*port*/, PacketBatch* batch) {
    SharedEsp& shared = esp_->live();
    shared.path_mtus.restore_aged();
    if (shared.enclave.worker_pool() != nullptr) return submit(batch->first(), shared.enclave);
    for (Packet* rest = batch->first(); rest != nullptr;) {
        EnclaveBatch enclave_batch;
        std::optional<SendTicket> ticket;
        rest = enclave_batch.take(rest, limits::batch, operation_ == Operation::encapsulate);
        process({enclave_batch.slots, enclave_batch.count}, enclave_batch.outcomes, ticket);
        push_results(enclave_batch, ticket);
    }
}

// The frames become packets after the ECall, unless every result is for output 0 as it is.
bool ESPElement::push_frames(FrameBatch& batch) {
    SharedEsp& shared = esp_->live();
    if (batch.start == FrameBatch::Start::ethernet || shared.enclave.worker_pool() != nullptr) return false;
    const size_t count = batch.count;
    for (size_t i = 0; operation_ == Operation::encapsulate && i < count; ++i) {
        if (unlikely(!EnclaveBatch::has_room(batch.bytes(i), batch.slots[i].capacity - batch.slots[i].size, true)))
            return false;
    }
    shared.path_mtus.restore_aged();
    EnclaveBatch enclave_batch;
    std::optional<SendTicket> ticket;
    const Outcome* outcomes = enclave_batch.outcomes;
    process({batch.slots, count}, enclave_batch.outcomes, ticket);
    if (std::all_of(outcomes, outcomes + count, [](const Outcome& one) { return !unlikely(!is_plain(one)); })) {
        for (size_t i = 0; i < count; ++i) batch.slots[i].size = outcomes[i].size;
        add(own_counts().verdicts[static_cast<size_t>(Verdict::ok)], count);
        if (ticket && operation_ == Operation::decapsulate) ticket->finish();
        batch.start = FrameBatch::Start::ip;
        output_frames(0, batch);
        return true;
    }
    enclave_batch.adopt(batch.to_packets().release());
    push_results(enclave_batch, ticket);
    return true;
}

// A batch that shares its queue with other threads keeps its place, if it may get sequence numbers.
void ESPElement::process(std::span<Slot> slots, Outcome* outcomes, std::optional<SendTicket>& ticket) {
    SharedEsp& shared = esp_->live();
    ReadTicket* read = ReadTicket::current();
    if (read != nullptr && (operation_ == Operation::encapsulate || shared.relays.load(std::memory_order_relaxed)))
        ticket.emplace(*read, shared.send_order, number_, slots.size(), shared.load_number);
    add(own_counts().ecalls, 1);
    take_note({outcomes, slots.size()},
              shared.enclave.process(operation_, click_current_cpu_id(), slots, outcomes, interface_id_,
                                     ticket ? ticket->numbered() : nullptr));
    if (ticket) ticket->wait_to_send();
}

void ESPElement::take_note(std::span<const Outcome> outcomes, const std::vector<SaEvent>& events) {
    for (const SaEvent& event : events) esp_->report(event);
    esp_->live().unanswered.note(outcomes);
}

// Several workers serve calls side by side only if each is one group. A lone one is faster with longer calls.
void ESPElement::submit(Packet* first, host::EspEnclave& enclave) {
    const size_t most = enclave.options().worker_pool.workers > 1 ? limits::group : limits::batch / 2;
    ReadTicket::wait_to_send();  // the workers keep the order in which they are called
    Backlog::Scope scope;
    for (Packet* rest = first; rest != nullptr;) {
        EnclaveBatch& enclave_batch =
            scope.add(*this, *enclave.worker_pool(), rest, most, operation_ == Operation::encapsulate);
        enclave.submit(operation_, {enclave_batch.slots, enclave_batch.count}, enclave_batch.outcomes,
                       enclave_batch.pending_call, interface_id_);
    }
}

void ESPElement::collect(EnclaveBatch& enclave_batch) {
    const std::span outcomes(enclave_batch.outcomes, enclave_batch.count);
    std::optional<SendTicket> none;
    take_note(outcomes, esp_->live().enclave.collect(enclave_batch.pending_call, outcomes));
    push_results(enclave_batch, none);
}

void ESPElement::push_results(EnclaveBatch& enclave_batch, std::optional<SendTicket>& ticket) {
    Outputs outputs;
    size_t passed = 0;
    const size_t count = enclave_batch.count;
    for (size_t i = 0; i < count;) {
        // Most results lie where their packets did, and go on as they were linked.
        const size_t first = i;
        const Outcome like = enclave_batch.outcomes[first];
        for (; i < count; ++i) {
            const Outcome outcome = enclave_batch.outcomes[i];
            WritablePacket* result = enclave_batch.results[i];
            if (unlikely(outcome.verdict != Verdict::ok || result != enclave_batch.arrivals[i] ||
                         outcome.onward != like.onward || outcome.interface_id != like.interface_id ||
                         too_long(outcome)))
                break;
            result->change_headroom_and_length(result->headroom(), outcome.size);
            annotate_ip(result);
        }
        if (like.onward && !esp_->live().relays.load(std::memory_order_relaxed)) esp_->live().relays = true;
        if (i != first) {
            output_for(like, outputs)
                .append(enclave_batch.arrivals[first], enclave_batch.arrivals[i - 1], i - first);
            passed += i - first;
        } else {
            passed += route_result(enclave_batch.arrivals[i], enclave_batch.results[i], like, outputs) ? 1 : 0;
            ++i;
        }
    }
    add(own_counts().verdicts[static_cast<size_t>(Verdict::ok)], passed);
    if (ticket) {
        const int port_of_esp = operation_ == Operation::decapsulate && noutputs() > 2 ? 2 : 0;
        outputs.fixed[port_of_esp].push_to(*this, port_of_esp);
        ticket->finish();
    }
    for (int port = 0; port < first_interface_output; ++port) outputs.fixed[port].push_to(*this, port);
    for (auto& [port, batch] : outputs.of_interfaces) batch.push_to(*this, port);
}

// Output 2 has encap's errors, or what decap passes on as ESP. An interface with no output of its own gets one that
// does not exist.
BatchBuilder& ESPElement::output_for(const Outcome& outcome, Outputs& outputs) const {
    if (unlikely(outcome.interface_id != 0)) {
        const auto found = interface_outputs_.find(outcome.interface_id);
        return outputs.of_interfaces[found != interface_outputs_.end() ? found->second : noutputs()];
    }
    return outputs.fixed[outcome.onward && noutputs() > 2 ? 2 : 0];
}

// For a reject, a result in a copy, or one that is too long for its path. True unless it is a reject.
bool ESPElement::route_result(Packet* arrival, WritablePacket* result, const Outcome& outcome, Outputs& outputs) {
    if (outcome.verdict == Verdict::ok) {
        const auto emit = [&](WritablePacket* packet) {
            annotate_ip(packet);
            output_for(outcome, outputs).append(packet);
        };
        if (result != arrival) arrival->kill();
        result->change_headroom_and_length(result->headroom(), outcome.size);
        too_long(outcome) ? split(result, outcome.mtu, emit) : emit(result);
        return true;
    }
    if (result != arrival && result != nullptr) result->kill();
    if (const auto event = event_for(bytes_of(arrival), outcome.verdict)) esp_->report(*event);
    if (handle_reject(arrival, outcome, outputs.fixed[2])) {
        arrival->kill();
    } else {
        const Verdict reason = outcome.verdict == Verdict::no_tunnel ? Verdict::no_sa : outcome.verdict;
        add(own_counts().verdicts[static_cast<size_t>(reason)], 1);
        outputs.fixed[1].append(arrival);
    }
    return false;
}

void ESPElement::take_state(Element* old, ErrorHandler* /*errh*/) {
    const auto* previous = static_cast<ESPElement*>(old->cast(class_name()));
    if (previous == nullptr) return;
    for (size_t i = 0; i < verdict_count; ++i) counts_[0].verdicts[i] = previous->total(static_cast<Verdict>(i));
    counts_[0].ecalls = previous->ecalls();
}

uint64_t ESPElement::total(Verdict verdict) const {
    uint64_t sum = 0;
    for (const Counts& counts : counts_) sum += counts.verdicts[static_cast<size_t>(verdict)];
    return sum;
}

uint64_t ESPElement::ecalls() const {
    uint64_t sum = 0;
    for (const Counts& counts : counts_) sum += counts.ecalls;
    return sum;
}

DropCounts ESPElement::drop_counts() const {
    DropCounts drops;
    for (size_t i = 0; i < verdict_count; ++i) {
        if (static_cast<Verdict>(i) != Verdict::ok)
            drops.emplace_back(verdict_names[i], total(static_cast<Verdict>(i)));
    }
    return drops;
}

void ESPElement::add_handlers() {
    add_reader(this, "count", [](ESPElement& self) { return std::to_string(self.total(Verdict::ok)); });
    add_reader(this, "drops", [](ESPElement& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](ESPElement& self) { return json_of(self.drop_counts()); });
    add_reader(this, "ecalls", [](ESPElement& self) { return std::to_string(self.ecalls()); });
}

}  // namespace egw
