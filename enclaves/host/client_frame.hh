// What goes around each message of a client's session, in UDP on the gateway's port 4500, after the non-ESP marker.
#pragma once

#include "wire/channel.hh"

namespace egw::host {

// With MessageType::refusal and a Status for its message, it is the agent's own word, and not authentic.
struct ClientFrame {
    uint64_t zero = 0;  // where IKE has the initiator's SPI, which never is (RFC 7296 3.1)
    uint64_t session = 0;
    std::array<uint8_t, 16> cookie{};  // in a hello, and in the refusal that asks for one

    auto fields() { return std::tie(zero, session, cookie); }
};

inline bool is_client_frame(Bytes message) {
    return message.size() > sizeof(ClientFrame) && message.u64(0) == 0;
}

}  // namespace egw::host
