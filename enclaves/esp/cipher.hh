// ESP's cryptography, on Intel's multi-buffer library. Everything is done in place.
#pragma once

#include <intel-ipsec-mb.h>

#include <array>
#include <memory>
#include <utility>

#include "wire/sa.hh"

namespace egw::esp {

struct ExpandedKeys {
    struct WithHmac {
        alignas(16) uint8_t encrypt[15 * 16];
        alignas(16) uint8_t decrypt[15 * 16];
        alignas(16) uint8_t iv_seed[16];
        uint8_t inner_state[64];
        uint8_t outer_state[64];
    };

    // A combined mode's IV is this random number plus the sequence number. So even a manual key that is
    // loaded again after a restart is very unlikely to meet a nonce twice.
    uint64_t iv_base;
    uint8_t salt[salt_size];
    union {
        gcm_key_data gcm;
        uint8_t chacha20[32];
        WithHmac with_hmac;
    };
};

// One packet's passage through the cipher. It must stay where it is until CipherEngine::finish returns.
struct CipherJob {
    const Suite* suite = nullptr;
    const ExpandedKeys* keys = nullptr;
    MutableBytes packet;  // from the SPI to the end of the ICV
    uint64_t sequence = 0;
    bool esn = false;
    bool succeeded = false;  // sealed, or found authentic

    uint8_t nonce[16];
    uint8_t associated_data[16];
    uint8_t received_icv[32];
    uint8_t computed_icv[32];

    MutableBytes payload() const {
        const size_t start = esp_header_size + suite->iv_size;
        return packet.slice(start, packet.size() - start - suite->icv_size);
    }
};

using KeyFingerprint = std::array<uint64_t, 2>;

// For one thread at a time; the const functions are for any.
class CipherEngine {
public:
    CipherEngine();
    bool usable() const { return usable_; }

    bool expand(const Suite& suite, const SaKeys& keys, ExpandedKeys& expanded) const;
    KeyFingerprint fingerprint(const Suite& suite, const SaKeys& keys) const;

    // The library runs several CBC and HMAC jobs side by side, so results are ready only after finish.
    void seal(CipherJob& job);  // fills in IV and ICV, and encrypts
    void open(CipherJob& job);  // decrypts, and spoils the ICV
    void finish();

    // Whether any job was of that kind since this was last asked.
    bool take_queued() { return std::exchange(queued_, false); }

private:
    void run_gcm(CipherJob& job, bool sealing);
    void submit(CipherJob& job, bool sealing);
    void hash_key_block(const Suite& suite, const SaKeys& keys, uint8_t pad, uint8_t* state) const;

    std::unique_ptr<IMB_MGR, void (*)(IMB_MGR*)> manager_;
    bool usable_ = false;
    bool queued_ = false;
};

}  // namespace egw::esp
