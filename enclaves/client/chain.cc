#include "client/chain.hh"

#include "esp/delivered_sa.hh"

namespace egw::client {

// The one in force may be activated again, for a stage that was lost.
void Chain::configure(const Configuration& given) {
    auto manifest = channel::VerifiedManifest::read(tenant_, given.manifest);
    require(manifest.gateway == admission_.title, Status::no_such_application);
    require(crypto::sha256(given.plan) == manifest.rules, Status::bad_signature);
    require(manifest.serial >= std::max(version_, admission_.least_version), Status::old_configuration);
    require(manifest.serial > version_ || manifest.rules == plan_, Status::same_serial);
    auto plan = Reader(given.plan).get<Plan>();
    expect(plan.stages.size() <= limits::chain_length);
    pending_.reset(new Pending{std::move(manifest), std::move(plan)});
}

Chain::Pending& Chain::pending() const {
    if (pending_ == nullptr) throw Refused{Status::wrong_state};
    return *pending_;
}

Buffer Chain::connect_stage() {
    require(pending().stages.size() < pending().plan.stages.size(), Status::no_such_stage);
    return pending().stages.emplace_back(Role::ike, Role::function).hello(pending().manifest);
}

Buffer Chain::prove_stage(Bytes answer) {
    require(!pending().stages.empty(), Status::no_such_stage);
    return pending().stages.back().prove(pending().manifest, answer);
}

void Chain::make_end(esp::SaDatabase& end, const StageSide& stages, const Address& stage) const {
    const HopSa& hop_sa = stages.hop_sas.front();
    SaDelivery pair;
    pair.path = {chain_ends_address, stage};
    pair.mtu = limits::packet_size;
    pair.suite = hop_suite;
    pair.esn = pair.sending = true;
    pair.inbound_spi = pair.outbound_spi = hop_sa.spi;
    pair.local.push_back({Address{0, 0, 4}});
    pair.remote.push_back({Address{0, 0, 4}});
    pair.inbound_keys = hop_sa.outbound_keys;
    pair.outbound_keys = hop_sa.inbound_keys;
    end.update({{}, esp::make_sas(pair, data_path_.cipher())});
}

// A stage takes its SAs only under its own title, and then passes nothing until its rules have this version.
// So from here on, whatever the host does, a packet passes this configuration or is dropped.
std::vector<Buffer> Chain::activate() {
    const std::vector<PlannedStage>& planned = pending().plan.stages;
    std::vector<channel::Initiator>& stages = pending().stages;
    const auto connected = [](const channel::Initiator& stage) { return stage.connected(); };
    require(stages.size() == planned.size() && std::all_of(stages.begin(), stages.end(), connected),
            Status::not_paired);

    std::vector<SecretBytes> secrets;
    const auto keep = [&](SecretBytes secret) { return Bytes(secrets.emplace_back(std::move(secret))); };
    const auto new_hop_sa = [&] {
        const auto new_key = [&] { return keep(crypto::random<SecretBytes>(suites[hop_suite].key_size)); };
        require(++last_spi_ != 0, Status::wrong_state);
        return HopSa{last_spi_, new_key(), new_key()};
    };
    const auto split_of = [&](size_t place) {  // before the first and after the last is this enclave
        return FlowSplit{place < planned.size() ? planned[place].address : chain_ends_address, 1};
    };

    auto ends = planned.empty() ? nullptr : std::make_unique<ChainEnds>();
    std::vector<Buffer> records;
    HopSa before = new_hop_sa();
    for (size_t i = 0; i < planned.size(); ++i) {
        const PlannedStage& stage = planned[i];
        const HopSa after = new_hop_sa();
        const Bytes secret = keep(crypto::hmac("SHA256", admission_.secret, text_bytes(stage.title)));
        StageSaUpdate sa_update;
        sa_update.function = {stage.name, stage.title, stage.capacity, split_of(i), {}, secret};
        sa_update.sides = {StageSide{split_of(i - 1), {before}}, StageSide{split_of(i + 1), {after}}};
        records.push_back(stages[i].encrypt(encode<SecretBytes>(sa_update)));
        if (i == 0) make_end(ends->near, sa_update.sides[0], stage.address);
        if (i + 1 == planned.size()) make_end(ends->far, sa_update.sides[1], stage.address);
        before = {after.spi, after.outbound_keys, after.inbound_keys};
    }

    if (ends) ends->inspect_once = pending().plan.inspect_once;
    data_path_.chain = std::move(ends);
    version_ = pending().manifest.serial;
    plan_ = pending().manifest.rules;
    pending_ = nullptr;
    return records;
}

}  // namespace egw::client
