// Comparing identities (RFC 7296 3.5, RFC 4945 3.1).
#pragma once

#include <openssl/x509.h>

#include "wire/policy.hh"

namespace egw::ike {

// The body of an ID payload.
Identity read_identity(Bytes payload);
Buffer write_identity(const Identity& identity);

// The same for two spellings of one identity: names ignore case, and a DN ignores its kinds of string.
std::string canonical(const Identity& identity);

bool certifies(X509* certificate, const Identity& identity);

}  // namespace egw::ike
