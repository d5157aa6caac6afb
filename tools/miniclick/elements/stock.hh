// What the stock elements share: passing batches on whole, and short forms for handlers.
#pragma once

#include <click/batchelement.hh>
#include <click/package.hh>
#include <click/router.hh>
#include <ctime>
#include <utility>

#include "elements/arguments.hh"
#include "limits.hh"
#include "runtime/text.hh"

namespace miniclick {

inline constexpr uint64_t second = 1'000'000'000;

inline uint64_t nanoseconds_on(clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return now.tv_sec * second + now.tv_nsec;
}

struct KillPacket {
    void operator()(Packet* packet) const { packet->kill(); }
};

using OwnedPacket = std::unique_ptr<Packet, KillPacket>;

// `visit` may kill the packet or link it into another list.
template <typename Visit>
void for_each_packet(PacketBatch* batch, Visit visit) {
    for (Packet* rest = batch->first(); rest != nullptr;) visit(std::exchange(rest, rest->next()));
}

// Collects packets, in order, to push as one batch.
class PacketList {
public:
    void append(Packet* packet) {
        if (count_++ == 0) {
            head_ = packet;
        } else {
            tail_->set_next(packet);
        }
        tail_ = packet;
    }

    unsigned count() const { return count_; }

    // The list must not be empty, and is so afterwards.
    PacketBatch* take() { return PacketBatch::make_from_simple_list(head_, tail_, std::exchange(count_, 0)); }

private:
    Packet* head_ = nullptr;
    Packet* tail_ = nullptr;
    unsigned count_ = 0;
};

class StockElement : public BatchElement {
public:
    const char* class_name() const override { return class_name_; }
    const char* port_count() const override { return ports_; }

protected:
    static constexpr const char* with_rejects = "1/1-2";
    static constexpr uint16_t no_output = UINT16_MAX;

    StockElement(const char* class_name, const char* ports) : class_name_(class_name), ports_(ports) {}

    // Packets for an output that the element lacks are freed.
    void emit(int port, PacketList& packets) const {
        if (packets.count() != 0) checked_output_push_batch(port, packets.take());
    }

    // Sends what `change` returns for each packet to output 0.
    template <typename Change>
    void transform(PacketBatch* batch, Change change) const {
        PacketList results;
        for_each_packet(batch, [&](Packet* packet) { results.append(change(packet)); });
        emit(0, results);
    }

    // `accept` returns the packet for output 0, or null to have it go to output 1. Returns how many did.
    template <typename Accept>
    unsigned filter(PacketBatch* batch, Accept accept) const {
        PacketList accepted;
        PacketList rejects;
        for_each_packet(batch, [&](Packet* packet) {
            Packet* result = accept(packet);
            result != nullptr ? accepted.append(result) : rejects.append(packet);
        });
        const unsigned rejected = rejects.count();
        emit(1, rejects);
        emit(0, accepted);
        return rejected;
    }

    // Sends each packet to the output that `choose` returns, as one batch for each output, lowest first.
    // It keeps nothing in the element, which a push may enter again.
    template <typename Choose>
    void classify(PacketBatch* batch, Choose choose) const {
        uint16_t lowest = no_output;
        uint16_t highest = 0;
        for_each_packet(batch, [&](Packet* packet) {
            const uint16_t output = packet->notes().output = choose(packet);
            lowest = std::min(lowest, output);
            highest = std::max(highest, output);
        });
        while (lowest != highest) {
            const uint16_t output = std::exchange(lowest, highest);
            PacketList chosen;
            PacketList rest;
            for_each_packet(batch, [&](Packet* packet) {
                if (packet->notes().output == output) return chosen.append(packet);
                lowest = std::min(lowest, packet->notes().output);
                rest.append(packet);
            });
            batch = rest.take();
            emit(output, chosen);
        }
        checked_output_push_batch(highest, batch);
    }

    template <typename Read>
    void add_reader(const char* name, Read read) {
        declare_handler(name).read = [read](const String&, ErrorHandler*) { return read(); };
    }

    template <typename Number>
    void add_number(const char* name, const Number& number) {
        add_reader(name, [&number] { return std::to_string(number); });
    }

    // A write handler whose value does not matter.
    template <typename Act>
    void add_button(const char* name, Act act) {
        declare_handler(name).write = [act](const String&, ErrorHandler*) {
            act();
            return 0;
        };
    }

    // A write handler that parses its value into `field`, and then calls `changed`.
    template <typename Parser, typename Value>
    void add_setter(
        const char* name, Parser parser, Value& field, const std::function<void()>& changed = [] {}) {
        declare_handler(name).write = [=, this, &field](const String& text, ErrorHandler* errh) {
            const Vector<String> conf = {name + (' ' + std::string(trim(text)))};
            if (Args(conf, this, errh).read_m(name, parser, field).complete() < 0) return -1;
            changed();
            return 0;
        };
    }

private:
    const char* class_name_;
    const char* ports_;
};

// A constant of this type makes the class known to the language.
template <typename Type>
struct Exported {
    Exported() {
        click_add_element_type(
            Type().class_name(), [](uintptr_t) -> Element* { return new Type; }, 0);
    }
};

}  // namespace miniclick
