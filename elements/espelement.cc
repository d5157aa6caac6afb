#include "espelement.hh"

#include <random>

#include "ip_packet.hh"

namespace egw {
namespace {

// The packet itself if the result can be written over it, as with any from a port; otherwise a copy.
WritablePacket* with_room(Packet* packet) {
    if (!packet->shared() && packet->tailroom() >= limits::esp_growth) return static_cast<WritablePacket*>(packet);
    WritablePacket* copy = Packet::make(link_headroom, packet->data(), packet->length(), limits::esp_growth);
    if (copy != nullptr) copy->copy_annotations(packet);
    return copy;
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
    return SaEvent{0, kind, 0, header.source, header.destination};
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

}  // namespace

void ESPElement::push_batch(int /*port*/, PacketBatch* batch) {
    for (Packet* rest = batch->first(); rest != nullptr;) rest = serve(rest);
}

// Serves as many of the linked packets as one ECall takes, and returns the first of the rest.
Packet* ESPElement::serve(Packet* first) {
    Packet* arrivals[limits::batch];
    WritablePacket* results[limits::batch];
    Slot slots[limits::batch];
    Outcome outcomes[limits::batch];
    size_t count = 0;
    Packet* rest = first;
    for (; rest != nullptr && count < limits::batch; rest = rest->next(), ++count) {
        WritablePacket* result = with_room(rest);
        arrivals[count] = rest;
        results[count] = result;
        slots[count] = {result != nullptr ? result->data() : nullptr, rest->length(),
                        static_cast<uint32_t>(rest->length() + limits::esp_growth)};
    }

    SharedEsp& shared = esp_->live();
    shared.path_mtus.restore_aged();
    for (const SaEvent& event :
         shared.enclave.process(operation_, click_current_cpu_id(), {slots, count}, outcomes))
        esp_->report(event);

    BatchBuilder done;
    BatchBuilder rejects;
    BatchBuilder third;  // encap's errors, or what decap passes on as ESP
    const bool apart = noutputs() > 2;
    size_t passed = 0;
    for (size_t i = 0; i < count; ++i) {
        const Outcome& outcome = outcomes[i];
        WritablePacket* result = results[i];
        if (outcome.verdict == Verdict::ok) {
            const auto emit = [&](WritablePacket* packet) {
                annotate_ip(packet);
                (outcome.onward && apart ? third : done).append(packet);
            };
            ++passed;
            if (result != arrivals[i]) arrivals[i]->kill();
            result->change_headroom_and_length(result->headroom(), outcome.size);
            if (outcome.mtu != 0 && outcome.size > outcome.mtu && result->data()[0] >> 4 == 6) {
                fragment_ipv6(result, outcome.mtu, emit);
            } else {
                emit(result);
            }
            continue;
        }
        if (result != arrivals[i] && result != nullptr) result->kill();
        if (const auto event = event_for(bytes_of(arrivals[i]), outcome.verdict)) esp_->report(*event);
        if (handle_reject(arrivals[i], outcome, third)) {
            arrivals[i]->kill();
        } else {
            verdicts_[static_cast<size_t>(outcome.verdict)].fetch_add(1, std::memory_order_relaxed);
            rejects.append(arrivals[i]);
        }
    }
    verdicts_[static_cast<size_t>(Verdict::ok)].fetch_add(passed, std::memory_order_relaxed);
    ecalls_.fetch_add(1, std::memory_order_relaxed);

    done.push_to(*this, 0);
    rejects.push_to(*this, 1);
    third.push_to(*this, 2);
    return rest;
}

void ESPElement::take_state(Element* old, ErrorHandler* /*errh*/) {
    const auto* previous = static_cast<ESPElement*>(old->cast(class_name()));
    if (previous == nullptr) return;
    for (size_t i = 0; i < verdict_count; ++i) verdicts_[i] = previous->verdicts_[i].load();
    ecalls_ = previous->ecalls_.load();
}

DropCounts ESPElement::drop_counts() const {
    DropCounts drops;
    for (size_t i = 0; i < verdict_count; ++i) {
        if (static_cast<Verdict>(i) != Verdict::ok) drops.emplace_back(verdict_names[i], verdicts_[i]);
    }
    return drops;
}

void ESPElement::add_handlers() {
    add_reader(this, "count",
               [](ESPElement& self) { return std::to_string(self.verdicts_[static_cast<size_t>(Verdict::ok)]); });
    add_reader(this, "drops", [](ESPElement& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](ESPElement& self) { return json_of(self.drop_counts()); });
    add_reader(this, "ecalls", [](ESPElement& self) { return std::to_string(self.ecalls_); });
}

}  // namespace egw
