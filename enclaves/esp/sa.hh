// A security association, as the enclave holds it.
#pragma once

#include <utility>

#include "common/cache_aligned.hh"
#include "common/replay_window.hh"
#include "common/secret.hh"
#include "common/spin_lock.hh"
#include "esp/cipher.hh"
#include "esp/feature.hh"
#include "esp/selector_list.hh"

namespace egw::esp {

// Lets an event be raised for the first packet that gives cause, and again for each 256th.
struct EventThrottle {
    bool due() { return causes++ == 0; }
    uint8_t causes = 0;
};

struct Sa : CacheAligned {
    // The arguments must have passed validation_error.
    Sa(const SaParameters& given, Selectors local, Selectors remote)
        : local_selectors(std::move(local)),
          remote_selectors(std::move(remote)),
          parameters(given),
          suite(suites[given.suite]),
          outer_size(ip_header_size(given.local.version) + (in_udp() ? udp_header_size : 0)),
          prefix_size(outer_size + esp_header_size + suite.iv_size),
          path_mtu(given.mtu),
          window(inbound() ? given.window : 0) {
        resume({given.first_sequence});
    }

    bool inbound() const { return parameters.direction == Direction::in; }
    bool in_udp() const { return parameters.local_udp_port != 0; }

    // What the outer headers of its packets have in common.
    IpHeader outer_header() const {
        return {parameters.local, parameters.remote, 0, 0, in_udp() ? protocol::udp : protocol::esp};
    }

    size_t padded_size(size_t inner) const {
        return (inner + esp_trailer_size + suite.alignment - 1) & -size_t{suite.alignment};
    }

    // The largest inner packet whose ESP packet is no larger than `mtu`.
    size_t inner_mtu(size_t mtu) const {
        return ((mtu - prefix_size - suite.icv_size) & -size_t{suite.alignment}) - esp_trailer_size;
    }

    // Goes on from where an earlier SA with this key stopped. Not while it is in use.
    void resume(const SaUsage& earlier) {
        if (earlier.sequence > usage.sequence) {
            usage.sequence = earlier.sequence;
            window.restart_after(earlier.sequence);
        }
        usage.packets = std::max(usage.packets, earlier.packets);
        usage.bytes = std::max(usage.bytes, earlier.bytes);
    }

    // With `lock` held. False if the packet would pass the byte limit.
    bool count(size_t size) {
        const uint64_t bytes = usage.bytes + size;
        if (unlikely(bytes < size || bytes > parameters.byte_limit)) return false;
        usage.packets += 1;
        usage.bytes = bytes;
        return true;
    }

    bool serves(const Address& local) const {
        return !local_addresses || std::binary_search(local_addresses->begin(), local_addresses->end(), local);
    }

    // Trust rule 8. The host reads the counters, so where it sees no plaintext they count only what it does see.
    bool hides_plaintext() const { return parameters.action != Action::terminate || extension != nullptr; }

    bool delivered() const { return child != 0; }
    bool rekey_due() const { return usage.bytes >= rekey_bytes || usage.sequence >= rekey_sequence; }

    // All that a packet reads before the cipher runs. It is in one piece, from the selectors on.
    void prefetch() const {
        const auto* first = reinterpret_cast<const char*>(&local_selectors);
        prefetch_lines(first, reinterpret_cast<const char*>(this + 1) - first);
    }

    uint64_t priority = 0;         // a newer SA has a higher one
    KeyFingerprint fingerprint{};  // for the KeyTracker

    // Trust rule 8, for an SA that terminates a protected path: no inner field goes outward, or decides a drop.
    bool conceals_headers = false;

    // For an SA from EnclaveIKE.
    uint32_t outbound_spi = 0;  // of its pair
    uint64_t tunnel = 0;        // these two as in a SaUpdateTrailer
    uint64_t expires = UINT64_MAX;
    uint64_t path_id = 0;  // these two as in a SaDelivery
    std::unique_ptr<const std::vector<Address>> local_addresses;

    const SelectorList local_selectors;
    const SelectorList remote_selectors;
    SaParameters parameters;  // the peer's address and port may move, while no worker is in
    const Suite& suite;
    const uint8_t outer_size;   // the IP and UDP headers of what it sends
    const uint8_t prefix_size;  // all that comes before the inner packet
    bool standby = false;       // outbound, and not chosen for any packet
    bool overlapped = false;    // as its tunnel is, in the PolicyDatabase
    std::atomic<uint32_t> path_mtu;
    uint32_t interface_id = 0;  // as in SaUpdateTrailer
    uint32_t child = 0;         // for an SA from EnclaveIKE, the inbound SPI of its pair
    std::shared_ptr<const SaExtension> extension;
    uint64_t rekey_bytes = ~uint64_t{0};
    uint64_t rekey_sequence = ~uint64_t{0};
    CipherKeys keys;

    alignas(cache_line) SpinLock lock;  // guards these, but for `drops`
    EventThrottle rekey_throttle;
    EventThrottle move_throttle;
    SaUsage usage;
    mutable std::atomic<uint64_t> drops{0};
    ReplayWindow window;
};

// Holds one SA's lock at a time, so that a run of packets for one SA takes it once.
class SaGuard {
public:
    SaGuard() = default;
    SaGuard(const SaGuard&) = delete;
    SaGuard& operator=(const SaGuard&) = delete;
    ~SaGuard() { release(); }

    void hold(Sa& sa) {
        if (held_ == &sa) return;
        release();
        sa.lock.lock();
        held_ = &sa;
    }

private:
    void release() {
        if (held_ != nullptr) held_->lock.unlock();
    }

    Sa* held_ = nullptr;
};

}  // namespace egw::esp
