// EnclaveIKE's ECalls, typed. One thread at a time may call them, and they throw Refusal.
#pragma once

#include "features/chains/messages.hh"
#include "features/clients/messages.hh"
#include "features/endpoints/messages.hh"
#include "host/enclave.hh"
#include "wire/gateway_status.hh"
#include "wire/ike_ecalls.hh"

namespace egw::host {

class IkeEnclave {
public:
    explicit IkeEnclave(EnclaveOptions options) : enclave_("ike", std::move(options)) {
        require_ok(enclave_.call(enclave_.find<decltype(ike_start)>("ike_start"), &protection_));
        enclave_.check(protection_);
    }

    const Enclave& enclave() const { return enclave_; }
    Protection protection() const { return protection_; }
    uint64_t ecalls() const { return ecalls_; }
    void destroy() { enclave_.destroy(); }

    Buffer provision(Bytes message) { return exchange("ike_provision", message); }
    Buffer hello() { return exchange("ike_pair", {}, limits::pairing_size); }
    ike::Pairing pair(Bytes answer) {
        return decode<ike::Pairing>(exchange("ike_pair", answer, limits::pairing_size));
    }
    Buffer status(const ike::StatusCall& call) {
        return exchange("ike_status", encode(call), limits::pairing_size);
    }
    ike::EndpointReply endpoint(const ike::EndpointCall& call) {
        return decode<ike::EndpointReply>(exchange("ike_endpoint", encode(call)));
    }
    ike::ChainReply chain(const ike::ChainCall& call) {
        return decode<ike::ChainReply>(exchange("ike_chain", encode(call)));
    }
    ike::ClientReply client(const ike::ClientCall& call) {
        return decode<ike::ClientReply>(exchange("ike_client", encode(call)));
    }
    ike::Reply call(const ike::Call& call) { return decode<ike::Reply>(exchange("ike_call", encode(call))); }

    uint64_t peak_heap() const {
        uint64_t size = 0;
        require_ok(enclave_.call(enclave_.find<decltype(ike_peak_heap)>("ike_peak_heap"), &size));
        return size;
    }

private:
    Buffer exchange(const char* name, Bytes message, size_t reply_size = limits::call_size) {
        ++ecalls_;
        return enclave_.exchange(name, message, reply_size);
    }

    Enclave enclave_;
    Protection protection_ = Protection::none;
    uint64_t ecalls_ = 0;
};

}  // namespace egw::host
