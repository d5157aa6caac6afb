// A message in hex that may be too long for one write to a handler. Each part but the last ends in a plus sign.
#pragma once

#include <optional>

#include "host/text.hh"
#include "wire/bytes.hh"

namespace egw {

class MessageParts {
public:
    // Gives the message once it is whole. After an error, the next part starts another.
    std::optional<Buffer> add(std::string_view text, size_t limit) {
        const bool more = text.ends_with('+');
        Buffer message = std::exchange(unfinished_, {});
        const Buffer part = host::parse_hex(text.substr(0, text.size() - (more ? 1 : 0)));
        message.insert(message.end(), part.begin(), part.end());
        if (!more) return message;
        if (message.size() >= limit)
            throw std::invalid_argument("expected a message of at most " + std::to_string(limit >> 20) + " MB");
        unfinished_ = std::move(message);
        return std::nullopt;
    }

private:
    Buffer unfinished_;
};

}  // namespace egw
