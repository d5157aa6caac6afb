// Any ECall, in any order, with any pointer and any length. The host's memory lies at a fixed address between pages
// that cannot be touched, so an input can hold pointers. A tag is an index in `entries`, and its record has six
// 64-bit arguments; the tags after those are an EcallStep.
#include <sys/mman.h>

#include "../unit/ike/end.hh"
#include "linked.hh"
#include "target.hh"
#include "wire/ike/limits.hh"
#include "wire/ring.hh"
#include "world.hh"

namespace egw::fuzz {
namespace {

constexpr uintptr_t arena_start = 0x10000000, guard_size = 1 << 20;
constexpr size_t arena_size = limits::call_size + (64 << 10);
constexpr std::string_view hidden = "a key that stays inside the enclave!";

constexpr const char* entries[] = {"esp_start",
                                   "esp_process",
                                   "esp_serve",
                                   "esp_change_sas",
                                   "esp_report_sas",
                                   "esp_set_path_mtu",
                                   "esp_channel_message",
                                   "esp_provision",
                                   "esp_control_sa",
                                   "esp_take_events",
                                   "esp_peak_heap",
                                   "ike_start",
                                   "ike_provision",
                                   "ike_pair",
                                   "ike_call",
                                   "ike_endpoint",
                                   "ike_chain",
                                   "ike_client",
                                   "ike_peak_heap",
                                   "function_start",
                                   "function_process",
                                   "function_serve",
                                   "function_set_outputs",
                                   "function_load",
                                   "function_provision",
                                   "function_channel_message",
                                   "function_query",
                                   "function_export_state",
                                   "function_import_state",
                                   "function_peak_heap",
                                   "client_start",
                                   "client_provision",
                                   "client_channel_message",
                                   "client_call",
                                   "client_process",
                                   "ike_status",
                                   "function_add_keys"};
constexpr uint8_t entry_count = std::size(entries);

// `write` has a 16-bit place and bytes. `pass_on` makes the last reply the next call's message. The rest are what
// an honest host would do.
enum class EcallStep : uint8_t { write = entry_count, pass_on, key_esp, provision_ike, load_function, end };

MutableBytes arena() {
    static const MutableBytes made = [] {
        void* whole = mmap(reinterpret_cast<void*>(arena_start - guard_size), arena_size + 2 * guard_size,
                           PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        auto* start = reinterpret_cast<uint8_t*>(arena_start);
        check(whole != MAP_FAILED && mprotect(start, arena_size, PROT_READ | PROT_WRITE) == 0,
              "memory for the host");
        return MutableBytes(start, arena_size);
    }();
    return made;
}

// Places in it.
constexpr uint64_t first = arena_start, second = first + 0x2000, third = first + 0x4000, reply = first + 0x10000;

class Host {
public:
    Status call(uint8_t entry, std::array<uint64_t, 6> with) {
        const std::string_view name = entries[entry];
        if (name.ends_with("_serve")) with[name[0] == 'e' ? 2 : 1] %= 16;  // its patience is the host's to choose
        with[1] = passed_size_ ? *passed_size_ : with[1];
        passed_size_.reset();
        host::Enclave& enclave = name[0] == 'e'   ? esp_
                                 : name[0] == 'i' ? ike_
                                 : name[0] == 'f' ? function_
                                                  : client_;
        const Fence fence(arena());
        return enclave.call(
            enclave.find<uint32_t(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t)>(
                name.data()),
            with[0], with[1], with[2], with[3], with[4], with[5], with[5]);
    }

    void take(EcallStep step, Bytes data) {
        if (step == EcallStep::write && data.size() > 2) arena().set(data.u16(0), data.from(2));
        if (step == EcallStep::pass_on) {
            passed_size_ = std::min<uint32_t>(arena().u32(reply - first), 0x1000);
            arena().set(0, arena().slice(reply - first + 4, *passed_size_));
        }
        test::status_of([&] {
            if (step == EcallStep::key_esp) key_esp();
            if (step == EcallStep::provision_ike) provision_ike();
            if (step == EcallStep::load_function) load_function();
        });
    }

private:
    void start_esp() { call(0, {imb_get_feature_flags(), 2, first}); }

    void key_esp() {
        start_esp();
        host::ManualSa sas[] = {test::sending(0x1001, 0), test::receiving(0x1001, 0)};
        for (host::ManualSa& sa : sas) std::ranges::copy(hidden, sa.keys.key);
        const ManualSaRequest requests[] = {sas[0].request(), sas[1].request()};
        SaChange change{nullptr, requests, 0, 2, 0};
        uint32_t failed_index = 0;
        esp_.call(esp_.find<decltype(esp_change_sas)>("esp_change_sas"), &change, &failed_index);
    }

    void provision_ike() {
        start_esp();
        call(11, {first});
        const auto send = [&](Bytes message) { return ike_.exchange("ike_provision", message); };
        const test::Plan plan = test::Plan(1).protect(Action::relay);
        tenant_.shared_key = hidden;
        tenant_.paths = plan.paths;
        send(tenant_.record(plan.policy(), send(tenant_.proof(send(tenant_.hello(plan.policy()))))));
        const auto pairing = decode<ike::Pairing>(
            ike_.exchange("ike_pair", esp_.exchange("esp_channel_message", ike_.exchange("ike_pair", {}))));
        for (const Buffer& message : {pairing.proof, pairing.keep_list})
            esp_.exchange("esp_channel_message", message);
    }

    void load_function() {
        function_.exchange("function_start", encode(function::Setup{"switch", 64, 3, imb_get_feature_flags()}));
        const Buffer rules = encode(uint64_t{1} << 40, true, true, uint32_t{0});
        function_.exchange("function_load", FunctionRig::signed_rules(tenant_, "switch rules", 1, rules));
    }

    test::Tenant tenant_;
    host::Enclave esp_{"esp", test::options()}, ike_{"ike", test::options()};
    host::Enclave function_{"function", test::options()}, client_{"client", test::options()};
    std::optional<uint32_t> passed_size_;
};

// Not by memmem, from which libFuzzer would learn to write it there itself.
bool shows_key(Bytes bytes) {
    static const std::boyer_moore_horspool_searcher searcher(hidden.begin(), hidden.begin() + 16);
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return std::search(text.begin(), text.end(), searcher) != text.end();
}

void run_ecalls(const Records& input) {
    if (shows_key(to_input(input))) return;
    memset(arena().data(), 0, arena_size);
    Host host;
    for (const auto& [tag, data] : input) {
        const uint8_t step = tag % static_cast<uint8_t>(EcallStep::end);
        std::array<uint64_t, 6> arguments{};
        for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = number_at(data, 8 * i, 8);
        step < entry_count ? void(host.call(step, arguments)) : host.take(EcallStep{step}, data);
        check(!shows_key(arena().first(128 << 10)), "no key in the host's memory");
    }
}

template <typename Plain>
Record writing(uint64_t address, const Plain& value) {
    const Bytes bytes(reinterpret_cast<const uint8_t*>(&value), sizeof value);
    return {static_cast<uint8_t>(EcallStep::write), join(encode(static_cast<uint16_t>(address - first)), bytes)};
}

Record writing(uint64_t address, const Buffer& bytes) {
    return {static_cast<uint8_t>(EcallStep::write), join(encode(static_cast<uint16_t>(address - first)), bytes)};
}

Record calling(std::string_view name, std::array<uint64_t, 6> arguments) {
    return {static_cast<uint8_t>(std::ranges::find(entries, name) - entries), encode(arguments)};
}

template <typename Pointee>
Pointee* at(uint64_t address) {
    return reinterpret_cast<Pointee*>(address);
}

std::vector<Records> ecall_seeds() {
    const auto honest = [](EcallStep step) { return Record{static_cast<uint8_t>(step), {}}; };
    const Record key_esp = honest(EcallStep::key_esp), provision = honest(EcallStep::provision_ike);
    const Record load = honest(EcallStep::load_function), pass_on = honest(EcallStep::pass_on);
    const Record packet = writing(third, test::datagram()),
                 slot = writing(second, Slot{at<uint8_t>(third), 100, 400});
    const Record batch_request =
        writing(first, function::BatchRequest{1, at<Slot>(second), at<function::PacketVerdict>(reply),
                                              at<uint8_t>(reply + 64), 999, 1, 0});
    const auto ring = [](uint64_t slots) {
        Ring made{1};
        made.calls[0] = {1, 1, at<void>(slots), at<void>(reply), at<void>(reply + 64)};
        return writing(third + 0x1000,
                       Buffer(at<uint8_t>(uintptr_t(&made)), at<uint8_t>(uintptr_t(made.calls + 1))));
    };
    const host::ManualSa sa = test::sending(0x2002, 2);
    const ManualSaRequest request{sa.parameters, sa.keys, at<Selector>(third), at<Selector>(third), 1, 1};

    std::vector<Records> seeds{
        {key_esp, packet, slot, calling("esp_process", {1, 0, second, reply, 1}),
         writing(second + 8, uint32_t{156}), calling("esp_process", {0, 1, second, reply, 1}),
         calling("esp_take_events", {0, reply, first})},
        {key_esp, packet, slot, ring(second), calling("esp_serve", {0, third + 0x1000, 2})},
        {key_esp, writing(first, SaChange{at<SaId>(second), at<ManualSaRequest>(second), 1, 1, 0}),
         writing(second, request), writing(third, sa.local[0]), calling("esp_change_sas", {first, reply}),
         calling("esp_report_sas", {reply + 64, reply, 9, first}), writing(first, sa.parameters.id()),
         calling("esp_set_path_mtu", {first, 1300})},
        {provision, writing(first, SaCommand{}), calling("esp_control_sa", {first}),
         calling("ike_pair", {first, 0, reply}), pass_on, calling("esp_channel_message", {first, 0, reply}),
         pass_on, calling("ike_pair", {first, 0, reply})},
        {load, packet, slot, batch_request, calling("function_process", {first}), ring(first),
         calling("function_serve", {third + 0x1000, 2}), calling("function_set_outputs", {1})},
        {load, calling("function_export_state", {first, 0, reply}), pass_on,
         calling("function_import_state", {first, 0, reply})}};
    for (const char* name : {"esp_peak_heap", "ike_peak_heap", "function_peak_heap"})
        seeds.push_back({provision, calling(name, {first})});

    const Path path{host::parse_address("192.0.2.1"), host::parse_address("192.0.2.2"), 500, 500};
    const Buffer hello = test::Tenant().hello(ike::TunnelSection());
    const Buffer setup = encode(client::Setup{false, {"argument"}, imb_get_feature_flags()});
    const Records client{writing(first, setup), calling("client_start", {first, setup.size(), reply})};
    seeds.push_back({client[0], client[1], packet, slot,
                     writing(first, client::BatchRequest{1, at<Slot>(second), at<uint8_t>(reply),
                                                         at<client::Result>(first), 1, 1}),
                     calling("client_process", {first})});
    const Buffer ids = encode(function::Setup{"ids", 64, 1, imb_get_feature_flags()});
    const Buffer key_log =
        copy_of(text_bytes("CLIENT_RANDOM " + std::string(64, '0') + " " + std::string(96, '1')));
    seeds.push_back({writing(first, ids), calling("function_start", {first, ids.size(), reply}),
                     writing(first, key_log), calling("function_add_keys", {first, key_log.size(), reply})});
    for (const auto& [name, message] : std::vector<std::pair<const char*, Buffer>>{
             {"esp_provision", hello},
             {"ike_provision", hello},
             {"function_provision", hello},
             {"function_channel_message", hello},
             {"client_provision", hello},
             {"client_channel_message", hello},
             {"client_call", encode(client::Call())},
             {"function_query", encode(function::Query())},
             {"function_start", encode(function::Setup{"ids", 64})},
             {"function_load", FunctionRig::signed_rules({}, "switch rules", 1, {})},
             {"ike_call",
              encode(ike::Call{ike::Intent::start, 0, text_bytes(std::string_view("tunnel")), path, 1500})},
             {"ike_status", encode(ike::StatusCall{{}, true, Bytes()})},
             {"ike_endpoint", encode(ike::EndpointCall{ike::EndpointIntent::connect, "vm1"})},
             {"ike_chain", encode(ike::ChainCall{ike::ChainIntent::make_sas, "tunnel"})},
             {"ike_client", encode(ike::ClientCall{ike::ClientIntent::receive, 1, hello, path, 1500})}}) {
        Records seed = name[0] == 'c' ? client : Records{name[0] == 'f' ? load : provision};
        seed.insert(seed.end(), {writing(first, message), calling(name, {first, message.size(), reply})});
        seeds.push_back(seed);
    }
    return seeds;
}

const bool ecalls_added = add_target("ecalls", {run_ecalls, nullptr, ecall_seeds});

}  // namespace
}  // namespace egw::fuzz
