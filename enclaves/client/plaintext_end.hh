// What lies at the plain end of the tunnel. Each image links one: tun.cc, or sockets/stack.cc with a program.
#pragma once

#include "client/data_path.hh"

namespace egw::client {

// What the enclave lends it.
struct Runtime {
    std::vector<std::string> arguments;
    bool arguments_from_policy = false;
    OutputQueue output_queue{};
    DataPath data_path{output_queue};
    uint64_t now = 0;  // the host's milliseconds; they never fall
    PublicKey tenant{};
};

class PlaintextEnd {
public:
    virtual ~PlaintextEnd() = default;

    virtual void deliver(Bytes packet) = 0;
    virtual bool take_from_host(Bytes /*packet*/) { return false; }

    // Whenever the tunnel's SAs have changed, if one can send.
    virtual void configure_interface(const InterfaceConfig& /*attachment*/) {}

    // After each batch. It may set `wake_in` and `exit_status`.
    virtual void run(Result& /*result*/) {}
};

std::unique_ptr<PlaintextEnd> make_plaintext_end(Runtime& runtime);

}  // namespace egw::client
