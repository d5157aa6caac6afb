// Trust rule 5, one sender for each key, as far as one enclave can see to it.
// The ledger knows the keys of live SAs, and how far each deleted SA got, by fingerprint.
#pragma once

#include <map>

#include "esp/sa.hh"
#include "wire/status.hh"

namespace egw::esp {

class KeyLedger {
public:
    // Refuses an SA that would give its key a second sender. If the key was used before, the SA goes on
    // from there, so that no number or IV is sent, and no number accepted, twice.
    Status claim(Sa& sa);

    // Only for an SA whose claim succeeded. It allocates nothing.
    void release(const Sa& sa);

private:
    // The SPI is an inbound SA's, and 0 for the key's one outbound use, which so comes first.
    using Use = std::pair<KeyFingerprint, uint32_t>;

    struct Record {
        uint32_t live_spi = 0;  // of the SA that has it now, if any

        // Of the last SA that carried packets with it.
        uint32_t spi = 0;
        uint64_t iv_base = 0;
        SaUsage usage;
    };

    static Use use_of(const Sa& sa) { return {sa.fingerprint, sa.inbound() ? sa.parameters.spi : 0}; }
    bool has_other_sender(const Sa& sa) const;

    std::map<Use, Record> records_;
};

}  // namespace egw::esp
