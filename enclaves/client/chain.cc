#include "client/chain.hh"

#include "esp/delivered_sa.hh"

namespace egw::client {

// The one in force may be laid again, for a stage that was lost.
void Chain::configure(const Configuration& given) {
    auto mandate = channel::Mandate::read(tenant_, given.manifest);
    const Manifest& manifest = mandate.manifest;
    require(manifest.gateway == admission_.title, Status::no_such_application);
    require(crypto::sha256(given.plan) == manifest.rules, Status::bad_signature);
    require(manifest.serial >= std::max(version_, admission_.least_version), Status::old_configuration);
    require(manifest.serial > version_ || manifest.rules == plan_, Status::same_serial);
    auto plan = Reader(given.plan).get<Plan>();
    expect(plan.stages.size() <= limits::chain_length);
    pending_.reset(new Pending{std::move(mandate), std::move(plan)});
}

Chain::Pending& Chain::pending() const {
    if (pending_ == nullptr) throw Refused{Status::wrong_state};
    return *pending_;
}

Buffer Chain::call_stage() {
    require(pending().stages.size() < pending().plan.stages.size(), Status::no_such_stage);
    return pending().stages.emplace_back(Role::ike, Role::function).hello(pending().mandate);
}

Buffer Chain::prove_stage(Bytes answer) {
    require(!pending().stages.empty(), Status::no_such_stage);
    return pending().stages.back().prove(pending().mandate, answer);
}

void Chain::make_end(esp::SaDatabase& end, const Flank& stages, const Address& stage) const {
    const Junction& junction = stages.junctions.front();
    Delivery pair;
    pair.path = {chain_ends_address, stage};
    pair.mtu = limits::packet_size;
    pair.suite = hop_suite;
    pair.esn = pair.sending = true;
    pair.inbound_spi = pair.outbound_spi = junction.spi;
    pair.local.push_back({Address{0, 0, 4}});
    pair.remote.push_back({Address{0, 0, 4}});
    pair.inbound_keys = junction.outbound_keys;
    pair.outbound_keys = junction.inbound_keys;
    end.update({{}, esp::make_sas(pair, paths_.cipher())});
}

// A stage takes its orders only under its own title, and then passes nothing until its rules have this version.
// So from here on, whatever the host does, a packet passes this configuration or is dropped.
std::vector<Buffer> Chain::lay() {
    const std::vector<PlannedStage>& planned = pending().plan.stages;
    std::vector<channel::Caller>& stages = pending().stages;
    const auto connected = [](const channel::Caller& stage) { return stage.connected(); };
    require(stages.size() == planned.size() && std::all_of(stages.begin(), stages.end(), connected),
            Status::not_paired);

    std::vector<SecretBytes> secrets;
    const auto keep = [&](SecretBytes secret) { return Bytes(secrets.emplace_back(std::move(secret))); };
    const auto new_junction = [&] {
        const auto new_key = [&] { return keep(crypto::random<SecretBytes>(suites[hop_suite].key_size)); };
        require(++last_spi_ != 0, Status::wrong_state);
        return Junction{last_spi_, new_key(), new_key()};
    };
    const auto split_of = [&](size_t place) {  // before the first and after the last is this enclave
        return Split{place < planned.size() ? planned[place].address : chain_ends_address, 1};
    };

    auto ends = planned.empty() ? nullptr : std::make_unique<ChainEnds>();
    std::vector<Buffer> records;
    Junction before = new_junction();
    for (size_t i = 0; i < planned.size(); ++i) {
        const PlannedStage& stage = planned[i];
        const Junction after = new_junction();
        const Bytes secret = keep(crypto::hmac("SHA256", admission_.secret, text_bytes(stage.title)));
        StageOrders orders;
        orders.function = {stage.name, stage.title, stage.capacity, split_of(i), {}, secret};
        orders.flanks = {Flank{split_of(i - 1), {before}}, Flank{split_of(i + 1), {after}}};
        records.push_back(stages[i].seal(encode<SecretBytes>(orders)));
        if (i == 0) make_end(ends->near, orders.flanks[0], stage.address);
        if (i + 1 == planned.size()) make_end(ends->far, orders.flanks[1], stage.address);
        before = {after.spi, after.outbound_keys, after.inbound_keys};
    }

    if (ends) ends->inspect_once = pending().plan.inspect_once;
    paths_.chain = std::move(ends);
    version_ = pending().mandate.manifest.serial;
    plan_ = pending().mandate.manifest.rules;
    pending_ = nullptr;
    return records;
}

}  // namespace egw::client
