// Something that turns a burst of plain IPv4 packets into ESP and back, in their buffers.
#pragma once

#include <memory>
#include <span>
#include <string>

struct rte_mbuf;

namespace egw::bench {

using Frames = std::span<rte_mbuf*>;

constexpr size_t peer_burst = 32;  // the most that a contender is given at once

// Each step throws std::runtime_error if a packet fails.
class Contender {
public:
    virtual ~Contender() = default;
    virtual void encapsulate(Frames frames) = 0;
    virtual void decapsulate(Frames frames) = 0;
};

// The multi-buffer library's AES-256-GCM over the padded payload, and nothing else; or on a private copy, which is
// the least that an enclave can do.
std::unique_ptr<Contender> make_bare_cipher(bool copying);

// Tunnels with ESN and a window of 1024, on a crypto device with synchronous CPU crypto. Tunnel n is for flow n,
// has the SPI 0x1000 + n, and keys of all ones. `suite` is aes256gcm16 or aes256-sha256.
std::unique_ptr<Contender> make_librte_ipsec(const std::string& device, const std::string& suite, unsigned tunnels);

}  // namespace egw::bench
