// The ECalls of a client's or a program's enclave, typed. One thread at a time may call them, and they throw
// Refusal.
#pragma once

#include <span>

#include "features/clients/enclave_messages.hh"
#include "host/enclave.hh"
#include "host/process_link.hh"

namespace egw::host {

class ClientEnclave {
public:
    // `program` is a name in the images' folder of programs, or a path to images without their endings.
    ClientEnclave(const std::string& program, EnclaveOptions options, client::Setup setup);

    // The enclave is the first process with the preloaded library that connects to the listening socket.
    ClientEnclave(int listener, client::Setup setup);

    ProcessLink* process_link() { return link_ ? &*link_ : nullptr; }
    Protection protection() const { return link_ ? link_->protection() : protection_; }
    void destroy() { link_ ? link_->close() : enclave_->destroy(); }

    Buffer provision(Bytes message) { return exchange("client_provision", client::FrameType::provision, message); }
    Buffer process_channel_message(Bytes message) {
        return exchange("client_channel_message", client::FrameType::channel_message, message);
    }
    client::Reply call(client::Intent intent, Bytes data = {}) {
        return decode<client::Reply>(
            exchange("client_call", client::FrameType::call, encode(client::Call{intent, data})));
    }

    // At most limits::batch. `take` is then given each item of the output.
    client::Result process(uint64_t time, std::span<const Slot> slots, bool plain,
                           const std::function<void(client::OutputType, Bytes)>& take);

private:
    Buffer exchange(const char* ecall, client::FrameType frame_type, Bytes message) {
        return link_ ? link_->exchange(frame_type, message) : enclave_->exchange(ecall, message);
    }

    std::unique_ptr<Enclave> enclave_;  // or the link
    std::optional<ProcessLink> link_;
    Ecall<decltype(client_process)> process_{};
    Protection protection_ = Protection::none;
    std::unique_ptr<uint8_t[]> output_ = std::make_unique_for_overwrite<uint8_t[]>(client::output_size);
};

}  // namespace egw::host
