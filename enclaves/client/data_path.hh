// A packet's way between the plain end and the tunnel. With a chain, that is the only one (trust rule 4):
//
//   plain end -- near == stage == stage == far -- tunnel == gateway
//
// Of two clients that inspect once, the one with the lower address does so in both directions, so that its
// stateful functions see whole connections. It marks what it sends, and the other lets that by.
#pragma once

#include "client/output_queue.hh"
#include "esp/worker.hh"

namespace egw::client {

struct InterfaceConfig {
    Address address;
    uint32_t mtu = 0;
};

struct ChainEnds {
    esp::SaDatabase near;
    esp::SaDatabase far;
    bool inspect_once = false;
};

class DataPath {
public:
    explicit DataPath(OutputQueue& output_queue) : output_queue_(output_queue) {}

    // False if the packet is dropped.
    bool send(Bytes plain);

    // For ESP at the start of `room`. Gives none if it is dropped; else what is for the plain end, if anything.
    std::optional<Bytes> receive(MutableBytes room, size_t size);

    std::optional<InterfaceConfig> interface_config() const;
    const esp::CipherEngine& cipher() const { return worker_->cipher(); }

    esp::SaDatabase tunnel;
    std::unique_ptr<ChainEnds> chain;
    std::optional<Selector> application;  // a client's subnet

private:
    std::optional<IpPacket> decapsulate(const esp::SaDatabase& database, MutableBytes room, size_t size);
    bool encapsulate(const esp::SaDatabase& database, MutableBytes room, size_t size);
    bool within_application(const IpPacket& packet) const;

    OutputQueue& output_queue_;
    std::unique_ptr<esp::Worker> worker_{new esp::Worker};
    Buffer sending_ = Buffer(limits::packet_size + limits::esp_growth);
};

}  // namespace egw::client
