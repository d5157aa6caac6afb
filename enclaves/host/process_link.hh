// The router's end of the link to a process with the preloaded library, features/clients/link_messages.hh.
// One thread at a time may call it. When the process has gone, each call throws Refusal with `enclave_failed`.
#pragma once

#include <functional>
#include <span>

#include "features/clients/enclave_messages.hh"
#include "features/clients/link_messages.hh"
#include "host/descriptor.hh"

namespace egw::host {

class ProcessLink {
public:
    // It takes one connection from `listener`, and starts the enclave with `setup`.
    ProcessLink(int listener, Buffer setup);

    // When this is readable, or `has_output`, call `process` with no packets.
    int descriptor() const { return events_.get(); }
    bool has_output() const { return !packets_.bytes().empty(); }

    bool started() const { return protection_.has_value(); }
    Protection protection() const { return protection_.value_or(Protection::none); }

    // It waits for the reply. Throws NotReady until the enclave has started.
    Buffer exchange(client::FrameType type, Bytes message);

    // As ClientEnclave's.
    client::Result process(std::span<const Slot> slots, const std::function<void(client::OutputType, Bytes)>& take);

    void close();

private:
    void accept();
    void watch(int operation, int watched, uint32_t events) const;
    void send();
    void receive(const std::function<void(Bytes)>& take_packet);
    [[noreturn]] void fail();

    const int listener_;
    const Buffer setup_;
    Descriptor events_;
    Descriptor socket_;
    client::FrameBuffer incoming_;
    client::FrameBuffer outgoing_;
    client::FrameBuffer packets_;  // that came while it waited for a reply
    std::optional<Buffer> reply_;
    std::optional<Protection> protection_;
    uint32_t refused_ = 0;
    bool awaits_room_ = false;
    bool closed_ = false;
};

}  // namespace egw::host
