#include "machine/chains.hh"

namespace egw::agent {

using ike::ChainIntent;

// A new policy has ended the channels, and a new router has none. So all are made anew, and the SAs too. Until
// then, what the router still has goes on sending.
void Chains::attach(host::IkeEnclave& enclave, const TenantSettings& settings,
                    std::vector<InstalledChild>& installed) {
    enclave_ = &enclave;
    round_ = nullptr;
    functions_.clear();
    for (const FunctionSettings& function : settings.functions) {
        std::vector<Stage>& stages = functions_[function.name];
        for (const std::string& element : function.stages)
            stages.push_back({element, function.name, static_cast<uint32_t>(stages.size())});
    }
    const std::map<std::string, Chain> before = std::exchange(chains_, {});
    for (const TunnelSettings& tunnel : settings.tunnels) {
        if (tunnel.chain.empty()) continue;
        Chain& chain = chains_[tunnel.name] = {tunnel.chain, tunnel.esp_lifetime};
        if (const auto old = before.find(tunnel.name); old != before.end()) chain.error = old->second.error;
    }
    replaced_.clear();
    std::erase_if(installed, [&](const InstalledChild& child) {
        const bool ours = child.action == egw::Action::relay && child.remote.has_prefix(chain_ends_address, 8);
        if (ours) replaced_[child.spi] = never;
        return ours;
    });
    due_ = {};
}

// The enclave's refusal fails the chain in hand, unless the enclave is lost.
template <typename Work>
void Chains::with_enclave(Work work) try {
    work();
} catch (const host::Refusal& refusal) {
    if (refusal.status == Status::enclave_failed) throw;
    finish_chain(refusal.what());
}

const RouterRequest* Chains::next(Time now) {
    if (round_ == nullptr) {
        if (deadline() > now) return nullptr;
        due_ = (round_began_ = now) + timing::between_stage_checks;
        round_ = std::make_unique<Round>(Round{chains_.begin(), {{Step::Kind::list, ListStages()}}});
    }
    while (round_->steps.empty() && round_->chain != chains_.end()) with_enclave([&] { plan_chain(); });
    if (round_->steps.empty() && !std::exchange(round_->removals_planned, true)) plan_removals();
    if (!round_->steps.empty()) return &round_->steps.front().request;
    round_ = nullptr;
    return nullptr;
}

void Chains::plan_chain() {
    const Chain& chain = round_->chain->second;
    round_->enclaves.clear();
    for (const std::string& function : chain.functions) {
        for (Stage& stage : functions_[function]) {
            const auto running = round_->running.find(stage.element);
            if (running == round_->running.end()) return finish_chain("the graph has no stage " + stage.element);
            const bool connected = stage.connected_to != 0 && stage.connected_to == running->second;
            if (!connected && round_->connected.insert(&stage).second) {
                stage.connected_to = 0;
                Buffer hello = enclave_->chain({ChainIntent::connect, function, stage.instance}).message;
                return round_->steps.push_back(
                    {Step::Kind::hello, StageMessage{stage.element, std::move(hello)}, &stage});
            }
            round_->enclaves.push_back(stage.connected_to);
        }
    }
    if (chain.renew_at > round_began_ && round_->enclaves == chain.enclaves) return finish_chain({});
    plan_new_sas();
}

void Chains::plan_new_sas() {
    auto& [tunnel, chain] = *round_->chain;
    chain.enclaves.clear();
    ike::ChainReply made = enclave_->chain({ChainIntent::make_sas, tunnel});
    for (ike::StageRecord& record : made.records) {
        std::vector<Stage>& stages = functions_[record.function];
        if (record.instance >= stages.size()) return finish_chain("the settings lack a stage of the policy");
        Stage& stage = stages[record.instance];
        round_->steps.push_back(
            {Step::Kind::record, StageMessage{stage.element, std::move(record.record)}, &stage});
    }
    SaActions install;
    SaActions send;
    for (const uint32_t spi : made.spis) {
        install.emplace_back(Expire{spi, chain.lifetime * 11 / 10 + timing::chain_sas_outlast});
        send.emplace_back(SaCommand{spi, SaCommandType::send, 0, {}});
    }
    for (Buffer& delivery : made.deliveries) install.emplace_back(Install{std::move(delivery)});
    round_->steps.push_back({Step::Kind::install, std::move(install)});
    round_->steps.push_back({Step::Kind::send, std::move(send)});
    round_->spis = std::move(made.spis);
}

// SAs from before the last pairing stay until every chain has new ones.
void Chains::plan_removals() {
    SaActions removals;
    for (auto& [spi, time] : replaced_) {
        if (time == never && !round_->any_failed) time = round_began_ + timing::between_stage_checks;
        if (time <= round_began_) removals.emplace_back(SaCommand{spi, SaCommandType::remove, 0, {}});
    }
    std::erase_if(replaced_, [&](const auto& one) { return one.second <= round_began_; });
    if (!removals.empty()) round_->steps.push_back({Step::Kind::remove, std::move(removals)});
}

void Chains::on_reply(RouterReply reply) {
    const Step::Kind kind = round_->steps.front().kind;
    Stage* stage = round_->steps.front().stage;
    round_->steps.pop_front();
    if (kind == Step::Kind::list) {
        round_->running = std::move(reply.stages);
        for (Stage* one : round_->connected) {
            if (one->connected_to == 0) one->connected_to = round_->running[one->element];
        }
    } else if (kind == Step::Kind::hello) {
        with_enclave([&] {
            Buffer proof =
                enclave_->chain({ChainIntent::prove, stage->function, stage->instance, reply.message}).message;
            round_->steps.push_back({Step::Kind::proof, StageMessage{stage->element, std::move(proof)}, stage});
        });
    } else if (kind == Step::Kind::proof) {
        stage->connected_to = round_->running[stage->element];
        // The stage's enclave was lost, and the hello made the router load a new one.
        if (stage->connected_to == 0) round_->steps.push_back({Step::Kind::list, ListStages()});
    } else if (kind == Step::Kind::send) {
        put_into_use();
    }
}

bool Chains::on_refusal(const std::string& error) {
    const Step& step = round_->steps.front();
    if (step.kind == Step::Kind::list || step.kind == Step::Kind::remove) {
        round_ = nullptr;
        return false;
    }
    if (step.stage != nullptr) {
        step.stage->connected_to = 0;
    } else {  // the router may have some of the new SAs
        for (const uint32_t spi : round_->spis) replaced_[spi] = round_began_;
    }
    finish_chain(error);
    return true;
}

void Chains::put_into_use() {
    Chain& chain = round_->chain->second;
    for (const uint32_t spi : std::exchange(chain.spis, round_->spis))
        replaced_[spi] = round_began_ + timing::between_stage_checks;
    chain.enclaves = round_->enclaves;
    chain.renew_at = round_began_ + chain.lifetime;
    finish_chain({});
}

void Chains::finish_chain(const std::string& error) {
    auto& [tunnel, chain] = *round_->chain++;
    round_->steps.clear();
    round_->connected.clear();
    round_->any_failed |= !error.empty();
    if (std::exchange(chain.error, error) == error) return;
    messages_.push_back({error.empty() ? LogMessage::Level::info : LogMessage::Level::warning,
                         tunnel + ": its chain " + (error.empty() ? "is whole again" : "is broken: " + error)});
}

}  // namespace egw::agent
