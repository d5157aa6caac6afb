// EnclaveESP's SA to one instance of a chain's first or last stage.
#pragma once

#include "esp/sa_database.hh"
#include "features/chains/flow_split.hh"

namespace egw::esp::chains {

class StageSa final : public SaExtension {
public:
    // A packet's TTL is spent once, as it leaves the chain.
    explicit StageSa(const FlowSplit& split) : SaExtension(stage_sa_extension), split_(split) {
        internal_hop = true;
    }

    // Of the SAs to the stage's instances, the one for the packet's flow.
    Sa* choose_next_hop(Sa& found, const IpPacket& packet, const SaDatabase& database) const override {
        const Address instance = split_.first.plus(instance_for(split_, packet.bytes));
        return instance == found.parameters.remote ? &found
                                                   : database.find_outbound(packet, instance, found.path_id);
    }

private:
    const FlowSplit split_;
};

}  // namespace egw::esp::chains
