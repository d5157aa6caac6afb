// A connection to the router: the bridge's socket for datagrams and events, and its handlers for SAs.
#pragma once

#include <asio/posix/stream_descriptor.hpp>

#include "io/configuration.hh"
#include "io/handlers.hh"
#include "machine/agent.hh"

namespace egw::agent {

// Everything throws std::runtime_error when the router is out of reach, and HandlerError when it refuses.
class Router {
public:
    Router(asio::io_context& loop, const Place& place);
    ~Router() { watcher_.release(); }

    // Relays the attested channel's handshake, and returns the Child SAs that the router has.
    std::vector<HeldChild> pair(host::IkeEnclave& enclave);

    // A number for each stage's enclave, by its element; and a stage's reply to a message.
    std::map<std::string, uint64_t> stages();
    Buffer tell_stage(const std::string& stage, Bytes message);

    void perform(const Datagram& datagram);
    void perform(const Dispatch& dispatch) { perform(dispatch.datagram); }
    void perform(const Hold& hold);
    void perform(const Install& install);
    void perform(const Expire& expire);
    void perform(const Steer& steer);

    // Those last three take effect only here, a round trip for all of them.
    void finish() { handlers_.finish(); }
    size_t unfinished() const { return handlers_.unfinished(); }

    std::optional<host::LinkMessage> receive();  // none if nothing is waiting
    void when_readable(std::function<void()> callback);

private:
    bool send(const host::LinkMessage& message);

    Handlers handlers_;
    host::Descriptor link_;
    asio::posix::stream_descriptor watcher_;
};

}  // namespace egw::agent
