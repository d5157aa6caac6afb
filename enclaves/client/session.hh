// A client's end of its sessions with the gateway; features/clients/messages.hh has their messages.
#pragma once

#include "client/data_path.hh"
#include "common/provisioning.hh"

namespace egw::client {

class Sessions {
public:
    Sessions(const channel::Provisioning& provisioning, DataPath& data_path)
        : provisioning_(provisioning), data_path_(data_path) {}

    // `version` is that of the configuration in force.
    Buffer connect();
    void receive_handshake(Bytes message, uint64_t version, Reply& reply);
    LeaseReply receive(Bytes message);
    Buffer keepalive(uint64_t version, bool leaving);

    uint64_t least_policy = 0;  // it only rises, so the host cannot go back to an older EnclaveIKE

private:
    LeaseReply apply_reply(Bytes content);

    const channel::Provisioning& provisioning_;
    DataPath& data_path_;
    std::unique_ptr<channel::Initiator> connecting_;
    std::unique_ptr<channel::Initiator> current_;
    Address address_;
    uint32_t spi_ = 0;  // of the newest SAs
};

}  // namespace egw::client
