// Says why an exchange failed, in terms of what people configure.
#pragma once

#include "machine/settings.hh"
#include "machine/spelling.hh"
#include "wire/ike_ecalls.hh"

namespace egw::agent {

// What the exchange was to make.
enum class Subject { ike_sa, first_child, later_child };

std::string explain(const ike::Failure& failure, Subject subject, const TunnelSettings& tunnel);

}  // namespace egw::agent
