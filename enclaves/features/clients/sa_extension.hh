// EnclaveESP's SAs with a client. Packets between clients never leave the enclave in the clear.
//
// A client sets IPv4's reserved flag on a packet that its own chain has inspected, on the way to another client.
#pragma once

#include "esp/packet_context.hh"
#include "esp/sa_database.hh"
#include "features/clients/messages.hh"

namespace egw::esp::clients {

class ClientSa final : public SaExtension {
public:
    // A client's address names it, so it may send nothing from another.
    explicit ClientSa(ClientSubnets subnets) : SaExtension(client_sa_extension), subnets_(std::move(subnets)) {
        strict_selectors = true;
    }

    // A packet for another client is relayed. Another application may have another chain, so the flag stays only
    // within this one.
    Verdict on_terminate(PacketContext& context, const SaDatabase& database) const override {
        const IpPacket& inner = context.inner;
        const bool between_clients = is_client(inner.destination());
        if (!between_clients || !subnets_.application.has(inner.destination())) set_reserved_flag(inner, false);
        if (!between_clients) return Verdict::ok;
        Sa* to = database.find_outbound(inner);
        if (to == nullptr || to->extension == nullptr || to->extension->type != type) return Verdict::refused;
        lower_hop_limit(inner);  // trust rule 8: a drop would show the TTL
        context.outbound = to;
        return Verdict::ok;
    }

    // The host may not pose as a client, nor as a client's chain.
    bool admit_plaintext(PacketContext& context) const override {
        set_reserved_flag(context.inner, false);
        return !is_client(context.inner.source());
    }

private:
    bool is_client(const Address& address) const {
        return std::any_of(subnets_.clients.begin(), subnets_.clients.end(),
                           [&](const Selector& subnet) { return subnet.has(address); });
    }

    const ClientSubnets subnets_;
};

}  // namespace egw::esp::clients
