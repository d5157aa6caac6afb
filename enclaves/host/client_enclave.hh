// The ECalls of a client's or a program's enclave, typed. One thread at a time may call them, and they throw
// Refusal.
#pragma once

#include <span>

#include "features/clients/enclave_messages.hh"
#include "host/enclave.hh"

namespace egw::host {

class ClientEnclave {
public:
    // `program` is a name in the images' folder of programs, or a path to images without their endings.
    ClientEnclave(const std::string& program, EnclaveOptions options, client::Setup setup);

    const EnclaveOptions& options() const { return enclave_.options(); }
    Protection protection() const { return protection_; }
    void destroy() { enclave_.destroy(); }

    Buffer provision(Bytes message) { return enclave_.exchange("client_provision", message); }
    Buffer process_channel_message(Bytes message) { return enclave_.exchange("client_channel_message", message); }
    client::Reply call(client::Intent intent, Bytes data = {}) {
        return decode<client::Reply>(enclave_.exchange("client_call", encode(client::Call{intent, data})));
    }

    // At most limits::batch. `take` is then given each item of the output.
    client::Result process(uint64_t time, std::span<const Slot> slots, bool plain,
                           const std::function<void(client::OutputType, Bytes)>& take);

private:
    Enclave enclave_;
    Ecall<decltype(client_process)> process_;
    Protection protection_ = Protection::none;
    std::unique_ptr<uint8_t[]> output_ = std::make_unique_for_overwrite<uint8_t[]>(client::output_size);
};

}  // namespace egw::host
