// In place of enclaves/images/ike.cc.
#include "ike/feature.hh"

namespace egw::ike {

Features make_features(State& /*state*/) {
    return {};
}

}  // namespace egw::ike
