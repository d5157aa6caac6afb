// Makes an EnclaveESP an endpoint when a tenant provisions it.
#pragma once

#include "esp/state.hh"
#include "features/endpoints/gateway_channel.hh"
#include "features/endpoints/messages.hh"

namespace egw::esp::endpoints {

class EndpointSource final : public SaSource {
public:
    explicit EndpointSource(State& state) : state_(state), channel_(provisioning_, *state.installer) {}

    bool in_use() const override { return provisioning_.claimed(); }
    Buffer process_channel_message(Bytes message) override { return channel_.process_channel_message(message); }

    Buffer provision(Bytes message) {
        require(in_use() || state_.source_in_use() == nullptr, Status::has_manual_keys);
        require(!state_.local_ike.has_tenant(), Status::wrong_role);
        return provisioning_.process_message(message);
    }

private:
    State& state_;
    channel::Provisioning provisioning_{Role::endpoint,
                                        [this](const channel::VerifiedManifest& manifest, Bytes provisions) {
                                            expect(provisions.empty());
                                            channel_.on_provisioned(manifest);
                                        }};
    GatewayChannel channel_;
};

}  // namespace egw::esp::endpoints
