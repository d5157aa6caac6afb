// In place of enclaves/images/esp.cc.
#include "esp/feature.hh"

namespace egw::esp {

std::vector<std::unique_ptr<SaSource>> make_sa_sources(State& /*state*/) {
    return {};
}

std::shared_ptr<const SaExtension> make_sa_extension(const SaExtensionData& /*data*/) {
    throw Malformed();
}

}  // namespace egw::esp
