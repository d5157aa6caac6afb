// What goes around each message of a client's session, in UDP on the gateway's port 4500, after the non-ESP marker.
#pragma once

#include "wire/channel.hh"

namespace egw::host {

// With MessageType::refusal and a Status for its message, it is the agent's own word, and not authentic.
struct ClientFrame {
    uint64_t zero = 0;  // where IKE has the initiator's SPI, which never is (RFC 7296 3.1)
    uint64_t session = 0;
    std::array<uint8_t, 16> cookie{};  // in a hello, and in the refusal that asks for one
    uint8_t part = 0;                  // from 0
    uint8_t parts = 1;

    auto fields() { return std::tie(zero, session, cookie, part, parts); }
};

constexpr size_t client_frame_size = 34;

inline bool is_client_frame(Bytes message) {
    return message.size() > client_frame_size && message.u64(0) == 0;
}

// Many NATs drop IP fragments, so a message with ML-KEM's values goes in several datagrams.
std::vector<Buffer> make_client_datagrams(ClientFrame frame, Bytes message);

// Collects the parts of a message, from any of its transmissions.
class ClientMessageParts {
public:
    std::optional<Buffer> add(const ClientFrame& frame, Bytes part);  // the whole, once it is

private:
    std::vector<Buffer> parts_;
};

}  // namespace egw::host
