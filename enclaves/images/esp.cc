// The features of the EnclaveESP that is shipped, and their ECalls.
#include "common/control_call.hh"
#include "features/chains/sa_extension.hh"
#include "features/clients/sa_extension.hh"
#include "features/endpoints/sa_source.hh"
#include "features/manual_keys/sa_source.hh"

namespace egw::esp {
namespace {

enum Position : uint8_t { endpoint_source, manual_key_source };  // as in make_sa_sources

}  // namespace

std::vector<std::unique_ptr<SaSource>> make_sa_sources(State& state) {
    std::vector<std::unique_ptr<SaSource>> sources;
    sources.reserve(2);  // so that nothing fails once the database knows of the last
    sources.push_back(std::make_unique<endpoints::EndpointSource>(state));
    sources.push_back(std::make_unique<manual_keys::ManualKeySource>(state));
    return sources;
}

std::shared_ptr<const SaExtension> make_sa_extension(const SaExtensionData& data) {
    if (data.type == stage_sa_extension) return std::make_shared<chains::StageSa>(decode<FlowSplit>(data.content));
    expect(data.type == client_sa_extension);
    return std::make_shared<clients::ClientSa>(decode<ClientSubnets>(data.content));
}

}  // namespace egw::esp

uint32_t esp_provision(void* message, uint32_t size, void* reply_out) {
    using namespace egw;
    return esp::started_call([&](esp::State& state) {
        auto& source = static_cast<esp::endpoints::EndpointSource&>(*state.sources[esp::endpoint_source]);
        return answer_message(message, size, limits::call_size, reply_out,
                              [&](Bytes copy) { return source.provision(copy); });
    });
}

uint32_t esp_change_sas(void* change, void* failed_index_out) {
    using namespace egw;
    return esp::started_call([&](esp::State& state) {
        auto& source = static_cast<esp::manual_keys::ManualKeySource&>(*state.sources[esp::manual_key_source]);
        uint32_t failed_index = ~uint32_t{0};
        if (!write_host(failed_index_out, &failed_index)) return Status::bad_argument;
        const Status status = source.change_sas(change, failed_index);
        return write_host(failed_index_out, &failed_index) ? status : Status::bad_argument;
    });
}
