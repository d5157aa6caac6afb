#include "ike/chains.hh"

#include <algorithm>

namespace egw::ike::chains {
namespace {

Digest plan_of(const Tunnel& tunnel) {
    Writer<SecretBytes> plan;
    plan.put(tunnel.rules.local, tunnel.rules.remote);
    for (const FunctionRules* stage : tunnel.chain) plan.put(*stage);
    return crypto::sha256(plan.finish());
}

// For EnclaveESP, the chain's first stage stands where an endpoint would, and its last where the peer would.
Buffer seal_end(State& state, const Tunnel& tunnel, bool first, uint32_t instance, const Junction& stages) {
    const Split& split = (first ? tunnel.chain.front() : tunnel.chain.back())->split;
    Delivery end;
    end.path = {chain_ends_address, instance_address(split.first, instance)};
    end.mtu = limits::packet_size;
    end.suite = hop_suite;
    end.esn = true;
    end.inbound_spi = end.outbound_spi = stages.spi;
    end.local = first ? tunnel.rules.remote : tunnel.rules.local;
    end.remote = first ? tunnel.rules.local : tunnel.rules.remote;
    end.inbound_keys = stages.outbound_keys;
    end.outbound_keys = stages.inbound_keys;
    end.action = Action::relay;
    end.leg = first ? opposite(peers_leg(tunnel)) : endpoints_leg(tunnel);
    return state.esp.seal(encode<SecretBytes>(Orders{end, {}}, Particulars{first ? 0 : tunnel.serial, split}));
}

// Each direction between each pair of neighbours has a key of its own, and each key goes to one sender.
void lay(State& state, const Tunnel& tunnel, ChainReply& reply) {
    require(!tunnel.chain.empty(), Status::no_such_stage);
    Course course{plan_of(tunnel), {}, {}};
    std::vector<std::vector<StageOrders>> rows(tunnel.chain.size() + 2);  // with EnclaveESP at both ends
    rows.front() = rows.back() = {StageOrders{{{}, {}, 0, {chain_ends_address, 1, 0}, {}, {}}, 0, {}, {}}};
    for (size_t i = 0; i < tunnel.chain.size(); ++i) {
        const FunctionRules& stage = *tunnel.chain[i];
        for (uint32_t instance = 0; instance < stage.split.instances; ++instance) {
            const channel::Caller& link = state.stage_link(stage.name, instance);
            require(link.connected(), Status::not_paired);
            course.measurements.push_back(link.measurement());
            rows[i + 1].push_back({stage, instance, tunnel.rules.name, {}});
        }
    }

    std::vector<SecretBytes> keys;
    const auto new_key = [&] {
        return Bytes(keys.emplace_back(crypto::random<SecretBytes>(suites[hop_suite].key_size)));
    };
    for (size_t row = 1; row < rows.size(); ++row) {
        for (StageOrders& outer : rows[row - 1]) {
            for (StageOrders& inner : rows[row]) {
                const Junction junction{state.new_child_spi(), new_key(), new_key()};
                inner.flanks[0].split = outer.function.split;
                inner.flanks[0].junctions.push_back(junction);
                outer.flanks[1].split = inner.function.split;
                outer.flanks[1].junctions.push_back({junction.spi, junction.outbound_keys, junction.inbound_keys});
            }
        }
    }

    for (size_t row = 1; row + 1 < rows.size(); ++row) {
        for (const StageOrders& orders : rows[row]) {
            const std::string& name = orders.function.name;
            reply.records.push_back(
                {name, orders.instance, state.stage_link(name, orders.instance).seal(encode<SecretBytes>(orders))});
        }
    }
    for (const bool first : {true, false}) {
        for (const StageOrders& orders : first ? rows[1] : rows[rows.size() - 2]) {
            const Junction& junction = orders.flanks[first ? 0 : 1].junctions.front();
            reply.deliveries.push_back(seal_end(state, tunnel, first, orders.instance, junction));
            course.spis.push_back(junction.spi);
        }
    }
    reply.spis = course.spis;
    std::vector<Course>& courses = state.courses[tunnel.rules.name];
    if (courses.size() > 1) courses.erase(courses.begin());
    courses.push_back(std::move(course));
}

}  // namespace

ChainReply serve(State& state, const ChainCall& call) {
    ChainReply reply;
    if (call.intent == ChainIntent::lay) {
        lay(state, state.policy->named(text_bytes(call.name)), reply);
        return reply;
    }
    const FunctionRules* stage = state.policy->find_function(call.name);
    require(stage != nullptr && call.instance < stage->split.instances, Status::no_such_stage);
    channel::Caller& link = state.stage_link(call.name, call.instance);
    const channel::Mandate& mandate = state.tenancy.mandate();
    reply.message = call.intent == ChainIntent::call ? link.hello(mandate) : link.prove(mandate, call.answer);
    return reply;
}

uint64_t peers_leg(const Tunnel& tunnel) {
    return tunnel.serial;
}

uint64_t endpoints_leg(const Tunnel& tunnel) {
    return tunnel.chain.empty() ? peers_leg(tunnel) : peers_leg(tunnel) ^ 4;
}

bool allowed(const State& state, const std::string& name, const Course& course) {
    const Tunnel* tunnel = state.policy->find(text_bytes(name));
    const auto named = [&](const Digest& one) { return state.tenancy.mandate().names(Role::function, one); };
    return tunnel != nullptr && plan_of(*tunnel) == course.plan &&
           std::all_of(course.measurements.begin(), course.measurements.end(), named);
}

}  // namespace egw::ike::chains
