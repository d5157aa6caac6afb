// On `soft`, `enclavegw` gives the process the hash of its manifest. Nothing holds the process to that.
#include "platform/soft/measurement.hh"
#include "preload/environment.hh"

namespace {
const egw::Digest given = egw::preload::digest_from_environment("ENCLAVEGW_MEASUREMENT").value_or(egw::Digest());
}

egw::Digest egw::platform::own_measurement() {
    return given;
}
