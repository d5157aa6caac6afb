// Something that turns a burst of plain IPv4 packets into AES-256-GCM ESP and back, in their buffers.
#pragma once

#include <cstdint>
#include <memory>

struct rte_mbuf;

namespace egw::bench {

constexpr uint16_t burst = 32;

// Each step throws std::runtime_error if a packet fails.
class Contender {
public:
    virtual ~Contender() = default;
    virtual void encapsulate(rte_mbuf** frames) = 0;
    virtual void decapsulate(rte_mbuf** frames) = 0;
};

// The multi-buffer library's AES-256-GCM over the padded payload, and nothing else.
std::unique_ptr<Contender> make_bare_cipher();

// A tunnel with ESN and a window of 1024, on a crypto device with synchronous CPU crypto.
std::unique_ptr<Contender> make_librte_ipsec(const char* device_name);

}  // namespace egw::bench
