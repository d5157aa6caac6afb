// The network functions: their compiled rules, and the packets that they judge. The first record's tag chooses the
// kind. In each later tag, the low three bits are a FunctionStep, 8 has the packet mended, and the rest is a port.
#include <nlohmann/json.hpp>

#include "function_rig.hh"
#include "target.hh"

namespace egw::fuzz {
namespace {

enum class FunctionStep { rules, packet, segment, wait, send_back, upgrade, flush, end_batch };

FunctionStep step_in(const Record& record) {
    return static_cast<FunctionStep>(record.tag & 7);
}

// Keeps the sequence numbers, so that payloads can change their size.
class Conversation {
public:
    Buffer segment(bool from_server, Bytes payload, uint8_t flags = 0x18) {
        const uint32_t addresses[] = {0x0a020002, 0x0a01000b};
        const uint16_t ports[] = {20000, 80};
        const uint32_t sequence =
            std::exchange(next_[from_server], next_[from_server] + payload.size() + (flags >> 1 & 1));
        return mended(join(Buffer{0x45, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0},
                           encode(addresses[from_server], addresses[!from_server], ports[from_server],
                                  ports[!from_server], sequence, next_[!from_server]),
                           Buffer{0x50, flags, 0xff, 0xff, 0, 0, 0, 0}, payload));
    }

    void open(std::vector<Buffer>& batch) {
        if (std::exchange(open_, true)) return;
        for (const uint8_t flags : {0x02, 0x12, 0x10}) batch.push_back(segment(flags == 0x12, {}, flags));
    }

private:
    uint32_t next_[2] = {1000, 0xffffff00};
    bool open_ = false;
};

// An empty enclave must be able to take whatever state the packets have made.
void upgrade(std::unique_ptr<FunctionRig>& old, const char* kind) {
    auto next = std::make_unique<FunctionRig>(kind);
    for (Buffer reply;;) {
        reply =
            next->enclave.exchange("function_import_state", old->enclave.exchange("function_export_state", reply));
        if (reply.empty()) break;
    }
    std::tie(next->version, next->time) = std::tie(old->version, old->time);
    old = std::move(next);
}

void check_json(FunctionRig& rig) {
    const auto query = [&](function::QueryType type) {
        return rig.enclave.exchange("function_query", encode(function::Query{type}));
    };
    check(nlohmann::json::accept(query(function::QueryType::counters)), "the counters are JSON");
    for (const std::string& line :
         decode<std::vector<std::string>>(Bytes(query(function::QueryType::alerts)).from(8)))
        check(nlohmann::json::accept(line) && line.find('\n') == line.npos, "each alert is a line of JSON");
}

// In recorder.py's order.
constexpr const char* kinds[] = {"firewall",  "lookup", "switch",   "balancer",
                                 "ratelimit", "ids",    "analyzer", "macsec"};

template <size_t first_kind, size_t kind_count>
void run_function(const Records& input) {
    static const test::Tenant tenant;
    if (input.empty()) return;
    const char* kind = kinds[first_kind + input[0].tag / 8 % kind_count];
    auto rig = std::make_unique<FunctionRig>(kind);
    if (rig->load(tenant, input[0].data) != Status::ok) return;

    Conversation conversation;
    std::vector<Buffer> batch;
    std::vector<Buffer> passed;
    uint16_t port = 0;
    for (const Record& record : std::span(input).subspan(1)) {
        const FunctionStep step = step_in(record);
        if (!batch.empty() && (step != FunctionStep::packet || port != record.tag >> 4))
            passed = rig->process(std::exchange(batch, {}), port);
        port = record.tag >> 4;
        if (step == FunctionStep::rules) rig->load(tenant, record.data);
        if (step == FunctionStep::packet)
            batch.push_back((record.tag & 8) != 0 ? mended(record.data) : record.data);
        if (step == FunctionStep::segment) conversation.open(batch);
        if (step == FunctionStep::segment) batch.push_back(conversation.segment(port % 2 != 0, record.data));
        if (step == FunctionStep::end_batch)  // with lines of a key log
            test::status_of([&] { rig->enclave.exchange("function_add_keys", record.data); });
        if (step == FunctionStep::wait) rig->time += number_at(record.data, 0, 4) * 1'000'000;
        if (step == FunctionStep::send_back) batch = passed;
        if (step == FunctionStep::upgrade) upgrade(rig, kind);
        if (step == FunctionStep::flush)
            rig->enclave.exchange("function_query", encode(function::Query{function::QueryType::flush}));
    }
    rig->process(batch, port);
    check_json(*rig);
}

bool has_rules(const Record& record) {
    return step_in(record) == FunctionStep::rules;
}

const bool functions_added =
    add_target("rules", {run_function<0, 8>, [](const Record& record) { return !has_rules(record); }}) &&
    add_target("headers", {run_function<0, 5>, has_rules}) && add_target("ids", {run_function<5, 1>, has_rules}) &&
    add_target("analyzer", {run_function<6, 1>, has_rules}) &&
    add_target("macsec", {run_function<7, 1>, has_rules});

}  // namespace
}  // namespace egw::fuzz
