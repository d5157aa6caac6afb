#include "io/chains.hh"

#include "host/text.hh"
#include "wire/chain.hh"

namespace egw::agent {

// A new policy has ended the links, and a new router has none. So all is linked and laid anew; until then, what the
// router still has goes on sending.
void Chains::attach(const TenantSettings& settings, std::vector<HeldChild>& held) {
    functions_.clear();
    for (const FunctionSettings& function : settings.functions) {
        for (const std::string& element : function.stages) functions_[function.name].push_back({element});
    }
    const std::map<std::string, Chain> before = std::exchange(chains_, {});
    for (const TunnelSettings& tunnel : settings.tunnels) {
        if (tunnel.chain.empty()) continue;
        Chain& chain = chains_[tunnel.name] = {tunnel.chain, tunnel.esp_lifetime};
        if (const auto old = before.find(tunnel.name); old != before.end()) chain.error = old->second.error;
    }
    old_.clear();
    std::erase_if(held, [&](const HeldChild& child) {
        const bool ours = child.action == egw::Action::relay && child.remote.has_prefix(chain_ends_address, 8);
        if (ours) old_[child.spi] = never;
        return ours;
    });
    due_ = {};
}

std::vector<uint64_t> Chains::link(const Chain& chain, const std::map<std::string, uint64_t>& running,
                                   Router& router, host::IkeEnclave& enclave) {
    std::vector<uint64_t> enclaves;
    for (const std::string& function : chain.functions) {
        uint32_t instance = 0;
        for (Stage& stage : functions_[function]) {
            const auto found = running.find(stage.element);
            if (found == running.end()) throw HandlerError("the graph has no stage " + stage.element);
            if (stage.linked == 0 || stage.linked != found->second) {
                stage.linked = 0;
                const Buffer answer = router.tell_stage(
                    stage.element, enclave.chain({ike::ChainIntent::call, function, instance}).message);
                router.tell_stage(stage.element,
                                  enclave.chain({ike::ChainIntent::prove, function, instance, answer}).message);
                stage.linked = found->second != 0 ? found->second : router.stages()[stage.element];
            }
            enclaves.push_back(stage.linked);
            ++instance;
        }
    }
    return enclaves;
}

void Chains::lay(const std::string& tunnel, Chain& chain, Router& router, host::IkeEnclave& enclave, Time now) {
    ike::ChainReply course = enclave.chain({ike::ChainIntent::lay, tunnel});
    for (const ike::StageRecord& record : course.records) {
        std::vector<Stage>& stages = functions_[record.function];
        if (record.instance >= stages.size()) throw HandlerError("the settings lack a stage of the policy");
        const uint64_t linked = std::exchange(stages[record.instance].linked, 0);  // unless it takes the record
        router.tell_stage(stages[record.instance].element, record.record);
        stages[record.instance].linked = linked;
    }
    for (const uint32_t spi : course.spis) old_[spi] = now;  // should the rest fail
    for (const uint32_t spi : course.spis)
        router.perform(Expire{spi, chain.lifetime * 11 / 10 + timing::course_outlasts});
    for (Buffer& delivery : course.deliveries) router.perform(Install{std::move(delivery)});
    router.finish();
    for (const uint32_t spi : course.spis) router.perform(Steer{spi, Steering::send, 0, {}});
    router.finish();
    for (const uint32_t spi : course.spis) old_.erase(spi);
    for (const uint32_t spi : std::exchange(chain.spis, course.spis))
        old_[spi] = now + timing::between_stage_checks;
    chain.renew_at = now + chain.lifetime;
}

std::vector<Note> Chains::tend(Router& router, host::IkeEnclave& enclave, Time now) {
    std::vector<Note> notes;
    if (deadline() > now) return notes;
    due_ = (last_tended_ = now) + timing::between_stage_checks;
    std::map<std::string, uint64_t> running = router.stages();
    bool all_laid = true;
    for (auto& [tunnel, chain] : chains_) {
        std::string error;
        try {
            const std::vector<uint64_t> enclaves = link(chain, running, router, enclave);
            if (enclaves != chain.enclaves) running = router.stages();
            if (enclaves != chain.enclaves || chain.renew_at <= now) {
                chain.enclaves.clear();
                lay(tunnel, chain, router, enclave, now);
            }
            chain.enclaves = enclaves;
        } catch (const host::Refusal& refusal) {
            if (refusal.status == Status::enclave_failed) throw;
            error = refusal.what();
        } catch (const HandlerError& refusal) {
            error = host::printable(text_bytes(std::string(refusal.what())));
        }
        all_laid &= error.empty();
        if (std::exchange(chain.error, error) != error) {
            notes.push_back({error.empty() ? Note::Level::info : Note::Level::warning,
                             tunnel + ": its chain " + (error.empty() ? "is whole again" : "is broken: " + error)});
        }
    }
    for (auto& [spi, time] : old_) {
        if (time == never && all_laid) time = now + timing::between_stage_checks;
        if (time <= now) router.perform(Steer{spi, Steering::remove, 0, {}});
    }
    std::erase_if(old_, [&](const auto& one) { return one.second <= now; });
    router.finish();
    return notes;
}

nlohmann::json Chains::status() const {
    auto status = nlohmann::json::object();
    for (const auto& [tunnel, chain] : chains_) {
        status[tunnel] = {{"functions", chain.functions},
                          {"state", chain.error.empty() && !chain.enclaves.empty() ? "up" : "down"},
                          {"last_error", chain.error.empty() ? nlohmann::json() : nlohmann::json(chain.error)}};
    }
    return status;
}

}  // namespace egw::agent
