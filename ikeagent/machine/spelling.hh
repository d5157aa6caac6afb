// Spells what a peer has sent as a site file would. All of it is printable.
#pragma once

#include <string>

#include "wire/ike/proposal.hh"

namespace egw::agent {

std::string to_text(const ike::Proposal& proposal);
std::string group_name(Bytes number);
bool is_weak(const ike::Transform& transform);

// These take the body of an ID payload. The first gives `the FQDN "a.example"`, and the second a TOML string.
std::string describe_identity(Bytes payload);
std::string spell_identity(Bytes payload);
std::string identity_type_name(uint8_t type);

std::string shorten(const std::string& text);

}  // namespace egw::agent
