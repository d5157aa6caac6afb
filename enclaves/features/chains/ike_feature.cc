#include "features/chains/ike_feature.hh"

#include <algorithm>

#include "features/endpoints/policy.hh"

namespace egw::ike::chains {
namespace {

Digest digest_of(const Tunnel& tunnel) {
    Writer<SecretBytes> parts;
    parts.put(tunnel.rules.local, tunnel.rules.remote);
    for (const FunctionRules* stage : stages_of(tunnel)) parts.put(*stage);
    return crypto::sha256(parts.finish());
}

// For EnclaveESP, the chain's first stage stands where an endpoint would, and its last where the peer would.
Buffer deliver_end(State& state, const Tunnel& tunnel, bool first, uint32_t instance, const HopSa& hop) {
    const FlowSplit& split = (first ? stages_of(tunnel).front() : stages_of(tunnel).back())->split;
    SaDelivery end;
    end.path = {chain_ends_address, split.first.plus(instance)};
    end.mtu = limits::packet_size;
    end.suite = hop_suite;
    end.esn = true;
    end.inbound_spi = end.outbound_spi = hop.spi;
    end.local = first ? tunnel.rules.remote : tunnel.rules.local;
    end.remote = first ? tunnel.rules.local : tunnel.rules.remote;
    end.inbound_keys = hop.outbound_keys;
    end.outbound_keys = hop.inbound_keys;
    end.action = Action::relay;
    end.path_id = first ? reverse_path(tunnel.id) : endpoints::hop_path_id(tunnel);
    const auto extension = encode<SecretBytes>(split);
    const SaUpdateTrailer trailer{first ? 0 : tunnel.id, SaExtensionData{stage_sa_extension, extension}};
    return state.esp.encrypt(encode<SecretBytes>(SaUpdate{end, {}}, trailer));
}

}  // namespace

channel::Initiator& ChainFeature::channel_to(const std::string& function, uint32_t instance) {
    return channels_.try_emplace({function, instance}, Role::ike, Role::function).first->second;
}

// Each direction between each pair of neighbours has a key of its own, and each key goes to one sender.
void ChainFeature::make_sas(const Tunnel& tunnel, ChainReply& reply) {
    const Stages stages = stages_of(tunnel);
    require(!stages.empty(), Status::no_such_stage);
    ChainSas chain_sas{digest_of(tunnel), {}, {}};
    std::vector<std::vector<StageSaUpdate>> rows(stages.size() + 2);  // with EnclaveESP at both ends
    rows.front() = rows.back() = {StageSaUpdate{{{}, {}, 0, {chain_ends_address, 1, 0}, {}, {}}, 0, {}, {}}};
    for (size_t i = 0; i < stages.size(); ++i) {
        const FunctionRules& stage = *stages[i];
        for (uint32_t instance = 0; instance < stage.split.instances; ++instance) {
            const channel::Initiator& link = channel_to(stage.name, instance);
            require(link.connected(), Status::not_paired);
            chain_sas.measurements.push_back(link.measurement());
            chain_sas.enclaves[{stage.name, instance}] = link.enclave_id();
            rows[i + 1].push_back({stage, instance, tunnel.rules.name, {}});
        }
    }

    for (const auto& [place, enclave] : chain_sas.enclaves) {
        StageStatus& stage =
            stages_.try_emplace(place, StageStatus{place.first, place.second, enclave}).first->second;
        if (std::exchange(stage.enclave, enclave) != enclave) ++stage.replacements;
    }

    std::vector<SecretBytes> keys;
    const auto new_key = [&] {
        return Bytes(keys.emplace_back(crypto::random<SecretBytes>(suites[hop_suite].key_size)));
    };
    for (size_t row = 1; row < rows.size(); ++row) {
        for (StageSaUpdate& outer : rows[row - 1]) {
            for (StageSaUpdate& inner : rows[row]) {
                const HopSa hop_sa{state_.new_child_spi(), new_key(), new_key()};
                inner.sides[0].split = outer.function.split;
                inner.sides[0].hop_sas.push_back(hop_sa);
                outer.sides[1].split = inner.function.split;
                outer.sides[1].hop_sas.push_back({hop_sa.spi, hop_sa.outbound_keys, hop_sa.inbound_keys});
            }
        }
    }

    for (size_t row = 1; row + 1 < rows.size(); ++row) {
        for (const StageSaUpdate& update : rows[row]) {
            const std::string& name = update.function.name;
            reply.records.push_back(
                {name, update.instance, channel_to(name, update.instance).encrypt(encode<SecretBytes>(update))});
        }
    }
    for (const bool first : {true, false}) {
        for (const StageSaUpdate& update : first ? rows[1] : rows[rows.size() - 2]) {
            const HopSa& hop_sa = update.sides[first ? 0 : 1].hop_sas.front();
            reply.deliveries.push_back(deliver_end(state_, tunnel, first, update.instance, hop_sa));
            chain_sas.spis.push_back(hop_sa.spi);
        }
    }
    reply.spis = chain_sas.spis;
    std::vector<ChainSas>& sets = sa_sets_[tunnel.rules.name];
    if (sets.size() > 1) sets.erase(sets.begin());
    sets.push_back(std::move(chain_sas));
}

ChainReply ChainFeature::serve(const ChainCall& call) {
    ChainReply reply;
    if (call.intent == ChainIntent::make_sas) {
        make_sas(state_.policy->named(text_bytes(call.name)), reply);
        return reply;
    }
    const FunctionRules* stage = find_function(*state_.policy, call.name);
    require(stage != nullptr && call.instance < stage->split.instances, Status::no_such_stage);
    channel::Initiator& link = channel_to(call.name, call.instance);
    const channel::VerifiedManifest& manifest = state_.provisioning.manifest();
    reply.message = call.intent == ChainIntent::connect ? link.hello(manifest) : link.prove(manifest, call.answer);
    return reply;
}

void ChainFeature::read_policy(Reader& sections, uint16_t format, Policy& policy) const {
    if (format >= chains_format) read_section(sections, policy);
}

void ChainFeature::on_new_policy(const Policy& policy, const channel::VerifiedManifest& /*manifest*/) noexcept {
    channels_.clear();
    for (auto stage = stages_.begin(); stage != stages_.end();) {
        const FunctionRules* function = find_function(policy, stage->first.first);
        const bool stays = function != nullptr && stage->first.second < function->split.instances;
        stage = stays ? std::next(stage) : stages_.erase(stage);
    }
    for (auto sets = sa_sets_.begin(); sets != sa_sets_.end();)
        sets = policy.find(text_bytes(sets->first)) != nullptr ? std::next(sets) : sa_sets_.erase(sets);
}

// A set stays if the policy in force would make one like it.
void ChainFeature::list_allowed_sas(std::vector<uint32_t>& spis) const {
    const auto allowed = [&](const Digest& one) {
        return state_.provisioning.manifest().allows(Role::function, one);
    };
    for (const auto& [name, sets] : sa_sets_) {
        const Tunnel* tunnel = state_.policy->find(text_bytes(name));
        for (const ChainSas& set : sets) {
            if (tunnel != nullptr && digest_of(*tunnel) == set.policy_digest &&
                std::all_of(set.measurements.begin(), set.measurements.end(), allowed)) {
                spis.insert(spis.end(), set.spis.begin(), set.spis.end());
            }
        }
    }
}

// Trust rule 8: the host could give the newest SAs to an idle enclave, and lead the packets through an earlier one.
void ChainFeature::describe(const EspStatus& esp, Writer<>& description) const {
    std::map<Place, bool> through_another;
    size_t unknown = std::count_if(esp.sas.begin(), esp.sas.end(),
                                   [](const InstalledSa& sa) { return sa.extension_type == stage_sa_extension; });
    for (const auto& [name, sets] : sa_sets_) {
        for (const ChainSas& set : sets) {
            const size_t installed = std::count_if(set.spis.begin(), set.spis.end(), [&](uint32_t spi) {
                return find_installed(esp.sas, spi) != nullptr;
            });
            unknown -= installed;
            for (const auto& [place, enclave] : set.enclaves) {
                const auto stage = stages_.find(place);
                through_another[place] |=
                    installed != 0 && (stage == stages_.end() || stage->second.enclave != enclave);
            }
        }
    }
    std::vector<StageStatus> stages;
    for (const auto& [place, stage] : stages_)
        stages.emplace_back(stage).sole = unknown == 0 && !through_another[place];
    description.put(stages);
}

}  // namespace egw::ike::chains
