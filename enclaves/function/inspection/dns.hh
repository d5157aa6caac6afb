// The questions of DNS queries (RFC 1035 4.1), over UDP and TCP.
#pragma once

#include <optional>

#include "function/inspection/text.hh"

namespace egw::function::dns {

constexpr uint16_t port = 53;
constexpr size_t header_size = 12, longest_name = 255;

// RFC 1035 4.1.4. A pointer must lead backwards, so that a name has an end.
inline std::optional<std::string> read_name(Bytes message, size_t& next) {
    std::string name;
    size_t at = next;
    size_t earliest = at;
    for (size_t pointers = 0; at < message.size() && name.size() + pointers <= longest_name;) {
        const size_t size = message[at++];
        if (pointers == 0) next = at + (size >= 0xc0);
        if (size == 0) return name;
        if (size >= 0xc0 && at < message.size() && (message.u16(at - 1) & 0x3fffU) < earliest) {
            at = earliest = message.u16(at - 1) & 0x3fff;
            ++pointers;
            continue;
        }
        if (size > 63 || at + size > message.size()) break;
        name.append(name.empty() ? "" : ".").append(as_text(message.slice(at, size)));
        at += size;
    }
    return std::nullopt;
}

// Calls `take` with the name and the type of each. A response has none here.
template <typename Take>
void for_each_question(Bytes message, Take take) {
    if (message.size() < header_size || (message[2] & 0x80) != 0) return;
    size_t at = header_size;
    for (size_t questions = message.u16(4); questions != 0; --questions, at += 4) {
        const std::optional<std::string> name = read_name(message, at);
        if (!name || at + 4 > message.size()) return;
        take(*name, message.u16(at));
    }
}

// RFC 1035 4.2.2. Calls `take` with each message that this piece of a stream completes.
template <typename Take>
void for_each_message(std::string& unfinished, Bytes piece, Take take) {
    Bytes rest = text_bytes(unfinished.append(as_text(piece)));
    for (; rest.size() >= 2 && rest.size() - 2 >= rest.u16(0); rest = rest.from(2 + rest.u16(0)))
        take(rest.slice(2, rest.u16(0)));
    unfinished.erase(0, unfinished.size() - rest.size());
}

}  // namespace egw::function::dns
