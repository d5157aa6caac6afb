// The features of the EnclaveIKE that is shipped, and their ECalls.
#include "features/chains/ike_feature.hh"
#include "features/clients/ike_feature.hh"
#include "features/endpoints/ike_feature.hh"

namespace egw::ike {
namespace {

enum Position : uint8_t { endpoint_feature, chain_feature, client_feature };  // as in make_features

template <typename Type, Position position, typename Call>
Buffer serve_feature(State& state, Bytes message) {
    return encode(static_cast<Type&>(*state.features[position]).serve(decode<Call>(message)));
}

}  // namespace

Features make_features(State& state) {
    Features features;
    features.push_back(std::make_unique<endpoints::EndpointFeature>(state));
    features.push_back(std::make_unique<chains::ChainFeature>(state));
    features.push_back(std::make_unique<clients::ClientFeature>(state));
    return features;
}

}  // namespace egw::ike

uint32_t ike_endpoint(void* message, uint32_t size, void* reply_out) {
    using namespace egw::ike;
    return paired_call(message, size, reply_out,
                       serve_feature<endpoints::EndpointFeature, endpoint_feature, EndpointCall>);
}

uint32_t ike_chain(void* message, uint32_t size, void* reply_out) {
    using namespace egw::ike;
    return paired_call(message, size, reply_out, serve_feature<chains::ChainFeature, chain_feature, ChainCall>);
}

uint32_t ike_client(void* message, uint32_t size, void* reply_out) {
    using namespace egw::ike;
    return paired_call(message, size, reply_out, serve_feature<clients::ClientFeature, client_feature, ClientCall>);
}
