// What every element of the package uses of Click.
#pragma once

// clang-format off
#include <click/config.h>  // must come first
// clang-format on
#include <click/args.hh>
#include <click/batchelement.hh>
#include <click/confparse.hh>
#include <click/error.hh>
#include <click/router.hh>
#include <click/task.hh>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "host/refusal.hh"
#include "host/text.hh"
#include "wire/record.hh"

#if !HAVE_BATCH || CLICK_PACKET_USE_DPDK || CLICK_PACKET_INSIDE_DPDK
#error "enclavegw needs a FastClick with batching, and without --enable-dpdk-packet"
#endif

CLICK_USING_DECLS

namespace egw {

inline std::string_view view(const String& text) {
    return {text.data(), static_cast<size_t>(text.length())};
}

inline String click_string(std::string_view text) {
    return {text.data(), static_cast<int>(text.size())};
}

inline Bytes bytes_of(const Packet* packet) {
    return {packet->data(), packet->length()};
}

// Lets Args use one of the parsers in host/, so that its message follows the keyword.
template <typename Parser>
struct TextArg {
    Parser parser;

    template <typename Value>
    bool parse(const String& text, Value& value, const ArgContext& args) {
        try {
            if (view(text).starts_with('$'))
                throw std::invalid_argument("expected a value, but its variable is not defined");
            value = parser(view(cp_unquote(text)));
            return true;
        } catch (const std::invalid_argument& error) {
            args.error("%s", error.what());
            return false;
        }
    }
};

template <typename Parser>
TextArg<Parser> text_arg(Parser parser) {
    return {parser};
}

inline auto number_arg(uint64_t least, uint64_t most) {
    return text_arg([=](std::string_view text) { return host::parse_number(text, least, most); });
}

inline auto flag_arg() {
    return text_arg([](std::string_view text) {
        return host::parse_choice(text, std::array{"true", "false", "yes", "no", "1", "0"}) % 2 == 0;
    });
}

// The kernel would cut a longer name short, and would put a number in place of a per cent sign.
inline auto interface_arg() {
    return text_arg([](std::string_view text) {
        if (text.empty() || text.size() > 15 || text.find_first_of("%/: \t\n") != std::string_view::npos)
            throw std::invalid_argument("expected an interface's name, of up to 15 characters");
        return std::string(text);
    });
}

// Takes back the commas inside a list, which Click reads as ending the argument.
template <typename Continues>
void rejoin_lists(Vector<String>& conf, Continues continues) {
    Vector<String> joined;
    std::string last;
    for (const String& one : conf) {
        if (continues(last, view(one))) {
            joined.back() = click_string(last.append(" ").append(view(one)));
        } else {
            joined.push_back(one);
            last = view(one);
        }
    }
    conf = joined;
}

// No exception may reach Click. Returns what `configure`, `initialize` and write handlers return.
template <typename Work>
int reporting_to(ErrorHandler* errh, Work work) {
    try {
        work();
        return 0;
    } catch (const std::exception& error) {
        const char* code = host::code_of(error);
        return code != nullptr ? errh->error("%s [%s]", error.what(), code) : errh->error("%s", error.what());
    }
}

// Adds a read handler whose value is that of a function without captures, given the element.
template <typename Owner, typename Read>
void add_reader(Owner* element, const char* name, Read /*read*/) {
    element->add_read_handler(
        name,
        [](Element* self, void*) -> String {
            try {
                return click_string(Read()(*static_cast<Owner*>(self)));
            } catch (const std::exception& error) {
                return String("error: ") + error.what();
            }
        },
        0);
}

// Adds a write handler likewise. Its text comes without the space at its end.
template <typename Owner, typename Write>
void add_writer(Owner* element, const char* name, Write /*write*/) {
    const auto write = [](const String& text, Element* self, void*, ErrorHandler* errh) {
        return reporting_to(errh, [&] {
            try {
                const std::string_view given = view(text);
                Write()(*static_cast<Owner*>(self), given.substr(0, given.find_last_not_of(" \r\n") + 1));
            } catch (const Malformed&) {
                throw host::Refusal(Status::bad_message);
            }
        });
    };
    element->add_write_handler(name, write, 0);
}

// Has only the batch path: a packet that comes alone is a batch of one.
class PushElement : public BatchElement {
public:
    PushElement() { in_batch_mode = BATCH_MODE_YES; }

    const char* processing() const override { return PUSH; }
    void push(int port, Packet* packet) override { push_batch(port, PacketBatch::make_from_packet(packet)); }
};

// Collects packets, in order, to push as one batch.
class BatchBuilder {
public:
    void append(Packet* packet) { append(packet, packet, 1); }

    // For packets that are already linked.
    void append(Packet* first, Packet* last, unsigned count) {
        if (count_ == 0) {
            head_ = first;
        } else {
            tail_->set_next(first);
        }
        tail_ = last;
        count_ += count;
    }

    // Gives the packets up, as a list.
    Packet* release() {
        if (std::exchange(count_, 0) == 0) return nullptr;
        tail_->set_next(nullptr);
        return head_;
    }

    // Packets for an output that the element lacks are freed.
    void push_to(BatchElement& element, int port) {
        if (count_ == 0) return;
        element.checked_output_push_batch(port, PacketBatch::make_from_simple_list(head_, tail_, count_));
        count_ = 0;
    }

private:
    Packet* head_ = nullptr;
    Packet* tail_ = nullptr;
    unsigned count_ = 0;
};

}  // namespace egw
