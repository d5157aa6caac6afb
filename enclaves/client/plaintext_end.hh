// What lies at the plain end of the tunnel. Each image links one: tun.cc, sockets/sockets.cc with a program,
// or preload/tunnel.cc.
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

using Arguments = std::optional<std::vector<std::string>>;  // that a policy fixes, if it does

class PlaintextEnd {
public:
    virtual ~PlaintextEnd() = default;

    virtual void deliver(Bytes packet) = 0;
    virtual bool take_from_host(Bytes /*packet*/) { return false; }

    // Before a policy is taken. It throws Refused if the program is not for that tenant or those arguments.
    virtual void check_policy(const PublicKey& /*tenant*/, const Arguments& /*fixed*/) const {}

    // Whenever the tunnel's SAs have changed, if one can send.
    virtual void configure_interface(const InterfaceConfig& /*attachment*/) {}

    // After each batch. It may set `wake_in` and `exit_status`.
    virtual void run(Result& /*result*/) {}
};

std::unique_ptr<PlaintextEnd> make_plaintext_end(Runtime& runtime);

// Wipes every key, after which `client_start` may be called again. It is no ECall: only a plain end whose
// `check_policy` holds it to one tenant may call it (trust rule 3).
void stop();

}  // namespace egw::client
