// The three places where trusted code can run.
#pragma once

#include <string_view>

#include "wire/status.hh"

namespace egw::host {

enum class Backend { soft, sgx_sim, sgx };

const char* name_of(Backend backend);
Backend parse_backend(std::string_view name);  // throws std::invalid_argument

// ENCLAVEGW_BACKEND if it is set; otherwise sgx where the device exists; otherwise soft.
Backend default_backend();

bool has_sgx_device();

// One sentence on what is and is not protected (trust rule 11).
const char* describe(Protection protection);
const char* code_of(Protection protection);  // for programs

}  // namespace egw::host
