// Trust rule 5, one sender for each key, as far as one enclave can see to it.
// The table knows the keys of live SAs, and how far each deleted SA got, by fingerprint.
// It passes over SAs from EnclaveIKE, whose keys are new and come once.
#pragma once

#include <map>

#include "esp/sa.hh"
#include "wire/status.hh"

namespace egw::esp::manual_keys {

class KeyUsageTable final : public KeyTracker {
public:
    // Refuses an SA that would give its key a second sender. If the key was used before, the SA goes on
    // from there, so that no number or IV is sent, and no number accepted, twice.
    Status claim(Sa& sa) override;

    void release(const Sa& sa) override;
    void restore(const Sa& sa) override;
    void forget(const Sa& sa) override;  // keeps its record only if the key has carried packets

private:
    // The SPI is an inbound SA's, and 0 for the key's one outbound use, which so comes first.
    using Use = std::pair<KeyFingerprint, uint32_t>;

    // SPI, sender and receiver: the same for both ends of an SA.
    using Path = std::tuple<uint32_t, Address, Address>;

    struct Record {
        const Sa* live = nullptr;

        // Of the last SA that carried packets with the key.
        Path path;
        uint64_t iv_base = 0;
        SaUsage usage;

        bool used() const { return usage.sequence != 0; }
    };

    static Use use_of(const Sa& sa) { return {sa.fingerprint, sa.inbound() ? sa.parameters.spi : 0}; }
    static Path path_of(const Sa& sa);
    bool has_other_sender(const Sa& sa) const;

    std::map<Use, Record> records_;
};

}  // namespace egw::esp::manual_keys
