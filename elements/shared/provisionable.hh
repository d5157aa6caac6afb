// An element whose enclave a tenant provisions, and which can then be an endpoint.
#pragma once

#include "wire/bytes.hh"

namespace egw {

class Provisionable {
public:
    static constexpr const char* cast_name = "Provisionable";

    virtual Buffer provision(Bytes message) = 0;
    virtual Buffer process_channel_message(Bytes message) = 0;

protected:
    ~Provisionable() = default;
};

}  // namespace egw
