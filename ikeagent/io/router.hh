// A connection to the router: the bridge's socket for datagrams and events, and its handlers for SAs.
#pragma once

#include <asio/posix/stream_descriptor.hpp>

#include "io/configuration.hh"
#include "io/handlers.hh"
#include "machine/agent.hh"
#include "machine/chains.hh"

namespace egw::agent {

// Everything throws std::runtime_error when the router is out of reach, and HandlerError when it refuses.
class Router {
public:
    Router(asio::io_context& loop, const TenantConfiguration& configured);
    ~Router() { watcher_.release(); }

    // Relays the attested channel's handshake, and returns the Child SAs that the router has.
    std::vector<InstalledChild> pair(host::IkeEnclave& enclave);

    Buffer ask_enclave(Bytes message);  // gives EnclaveESP's reply

    RouterReply serve(const ListStages& request);
    RouterReply serve(const StageMessage& request);
    RouterReply serve(const SaActions& actions);

    void perform(const Datagram& datagram);
    void perform(const EndpointDatagram& dispatch) { perform(dispatch.datagram); }
    void perform(const Hold& hold);
    void perform(const Install& install);
    void perform(const Expire& expire);
    void perform(const SaCommand& command);

    // Those last three take effect only here, a round trip for all of them.
    void finish() { handlers_.finish(); }
    size_t unfinished() const { return handlers_.unfinished(); }

    std::optional<host::BridgeMessage> receive();  // none if nothing is waiting
    void when_readable(std::function<void()> callback);

private:
    std::string read_value(const char* handler, const std::string& parameter = "");
    bool send(const host::BridgeMessage& message);

    Handlers handlers_;
    host::Descriptor link_;
    asio::posix::stream_descriptor watcher_;
};

}  // namespace egw::agent
