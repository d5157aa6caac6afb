// What passes between EnclaveIKEBridge and the agent: one encoded BridgeMessage to each packet of a
// UNIX SOCK_SEQPACKET socket.
#pragma once

#include "wire/channel.hh"
#include "wire/child.hh"

namespace egw::host {

// The attested channel to an endpoint goes in UDP, with this port at both ends and a message to a datagram.
constexpr uint16_t endpoint_port = 4510;

// An endpoint's host sends this, after MessageType::refusal, when its enclave refuses a message. It is not
// authentic.
struct EndpointRefusal {
    Status status = Status::ok;
    std::array<uint8_t, 16> end_of_message{};

    auto fields() { return std::tie(status, end_of_message); }
};

// An endpoint's message, or an IKE message without the marker of port 4500. An empty one, from the agent, is a
// NAT keepalive.
struct Datagram {
    Path path;
    Buffer message;

    auto fields() { return std::tie(path, message); }
};

// Asks the bridge to hold back ESP for a Child SA that is about to be installed, or to let it go.
struct Hold {
    uint32_t child = 0;
    bool hold = false;

    auto fields() { return std::tie(child, hold); }
};

struct BridgeMessage {
    std::optional<Datagram> datagram;
    std::optional<SaEvent> event{};  // from the bridge only
    std::optional<Hold> hold{};      // from the agent only

    auto fields() { return std::tie(datagram, event, hold); }
};

constexpr size_t bridge_message_size = 20000;  // room for limits::ike_size
constexpr int bridge_buffer_size = 4 << 20;    // asked of the kernel, which may give less

}  // namespace egw::host
