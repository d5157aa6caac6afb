// An endpoint's end of its link: it takes its SAs from its gateway's EnclaveIKE, on another machine. Both an
// EnclaveESP and a program's enclave can be an endpoint.
#pragma once

#include "common/provisioning.hh"
#include "esp/sa_installer.hh"

namespace egw::esp::endpoints {

class GatewayChannel {
public:
    GatewayChannel(channel::Provisioning& provisioning, SaInstaller& installer)
        : provisioning_(provisioning), installer_(installer) {}

    // When the tenant provisions the enclave.
    void on_provisioned(const channel::VerifiedManifest& manifest);

    // Takes the gateway's next message, and gives the reply.
    Buffer process_channel_message(Bytes message);

private:
    channel::Provisioning& provisioning_;
    SaInstaller& installer_;
    channel::Responder gateway_{Role::endpoint, Role::ike, &provisioning_.identity_key()};
};

}  // namespace egw::esp::endpoints
