// Passes a message of the attested channel to EnclaveESP on a thread of its own, so that no packet waits for a
// handshake or for a large policy.
#pragma once

#include "host/esp_enclave.hh"

namespace egw::host {

// Any thread may ask whether it is busy. The rest is for one thread at a time.
class BackgroundChannel {
public:
    explicit BackgroundChannel(EspEnclave& enclave) : enclave_(enclave) {}

    // Takes hex. Each part but the last ends in a plus sign. It throws while busy, and for too long a message.
    void write(std::string_view part);

    // While it is, the enclave's other control calls would wait.
    bool busy() const { return busy_; }

    // To the last message, in hex. It throws what the enclave threw.
    std::string reply() const { return reply_.valid() ? reply_.get() : ""; }

private:
    EspEnclave& enclave_;
    std::vector<std::string> parts_;
    size_t digits_ = 0;
    std::atomic<bool> busy_{false};
    std::shared_future<std::string> reply_;  // last, since it waits for the thread
};

}  // namespace egw::host
