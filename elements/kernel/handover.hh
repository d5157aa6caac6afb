// Shares one open socket or TUN device between two routers, while a new build takes over from the old one.
//
// The old router sends the descriptor over a link, which is a UNIX socket. `enclavegw up` starts the new router
// with both. Either may write to the descriptor, and one reads it. The new router passes on what it has no SA for.
//
//   the old router                            the new router
//   offered   it still reads                  waiting   it reads nothing
//   given     it reads only the link          taking    it reads, and has said so on the link
//
// When the link closes, the router that is left reads the descriptor alone.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "host/descriptor.hh"
#include "kernel/offload.hh"

namespace egw::kernel {

class Handover {
public:
    // Looks in $ENCLAVEGW_HANDOVER, where each line has a descriptor, its link and its name.
    explicit Handover(std::string name);

    // The old router's descriptor of that name, once; or none.
    host::Descriptor take_descriptor() { return std::move(inherited_); }

    // These four are for the router's first thread. The first two throw std::runtime_error.
    void offer(const std::string& path, int descriptor);
    void take_over();
    bool receive(const Allocate& allocate);  // when the link is readable; false if it has closed
    void close();

    int link() const { return link_.get(); }  // or -1

    // For any thread.
    bool shared() const { return state_ != State::alone; }
    bool reads() const { return state_ != State::given && state_ != State::waiting; }
    bool taking() const { return state_ == State::taking; }
    void pass_on(std::span<const Bytes> packets);  // those that do not fit in the link's buffer are lost

private:
    enum class State : uint8_t { alone, offered, given, waiting, taking };

    const std::string name_;
    host::Descriptor inherited_;
    std::mutex changing_link_;
    host::Descriptor link_;
    std::atomic<State> state_{State::alone};
};

}  // namespace egw::kernel
