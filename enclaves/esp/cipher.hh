// ESP's cryptography, on Intel's multi-buffer library. Everything is done in place.
#pragma once

#include <array>
#include <atomic>
#include <utility>

#include "common/cache_aligned.hh"
#include "common/multi_buffer.hh"
#include "common/secret.hh"
#include "wire/sa.hh"

namespace egw::esp {

static_assert(alignof(gcm_key_data) == 64, "the library's header aligns it only if LINUX is defined");

constexpr size_t gcm_icv_size = 16;

// All that the cipher knows of an SA.
struct CipherKeys {
    struct WithHmac {
        alignas(16) uint8_t encrypt[15 * 16];
        alignas(16) uint8_t decrypt[15 * 16];
        alignas(16) uint8_t iv_seed[16];
        uint8_t inner_state[64];
        uint8_t outer_state[64];
    };
    struct CombinedMode {
        uint8_t salt[salt_size];
        uint8_t key[32];
    };
    struct GcmTables : CacheAligned {
        Secret<gcm_key_data> expanded;
    };

    ~CipherKeys() { delete gcm.load(); }

    size_t associated_size() const { return 8 + 4 * size_t{esn}; }

    const Suite* suite = nullptr;

    // They are most of an SA's memory, so the SA's first packet makes them. They then stay as they are.
    mutable std::atomic<const GcmTables*> gcm{nullptr};

    // A combined mode's IV is this random number plus the sequence number. So even a key that the host
    // loads again after a restart is very unlikely to meet a nonce twice.
    uint64_t iv_base = 0;
    uint8_t payload_offset = 0;
    uint8_t overhead = 0;  // header, IV and ICV
    bool esn = false;
    bool long_key = false;  // of 256 bits
    Secret<CombinedMode> combined;
    std::unique_ptr<Secret<WithHmac>> with_hmac;
};

// The nonce and the associated data of a combined mode (RFC 4106 4 and 5, RFC 7634 2 and 2.1). The library reads
// each at one go, which stalls the CPU unless they were written well before. So all of a group's are filled before
// the cipher starts on the first.
struct AeadInput {
    alignas(16) uint8_t nonce[12];  // nothing else may lie in the 16 bytes that are read with each
    alignas(16) uint8_t associated_data[12];
};

// What those of one SA have in common. SPI, salt and IV are as they lie in memory.
struct AeadTemplate {
    AeadTemplate() = default;
    AeadTemplate(const CipherKeys& keys, uint32_t its_spi)
        : spi(__builtin_bswap32(its_spi)),
          salt(Bytes(keys.combined->salt, salt_size).load<uint32_t>(0)),
          shift(keys.esn ? 0 : 32) {}

    void fill(AeadInput& input, uint64_t iv, uint64_t sequence) const {
        const MutableBytes nonce(input.nonce, sizeof input.nonce);
        const MutableBytes associated(input.associated_data, sizeof input.associated_data);
        nonce.store(0, salt);
        nonce.store(salt_size, iv);
        associated.store(0, spi);
        associated.set_u64(4, sequence << shift);
    }

    uint32_t spi = 0;
    uint32_t salt = 0;
    uint8_t shift = 0;
};

// One packet's way through the cipher. It must stay where it is until CipherEngine::finish returns.
struct CipherJob {
    // For a packet that has its SPI and, in a combined mode, its IV.
    void prepare(const CipherKeys& with, MutableBytes esp, uint64_t number) {
        AeadTemplate(with, esp.u32(0)).fill(aead, esp.load<uint64_t>(esp_header_size), number);
        keys = &with;
        packet = esp;
        sequence = number;
    }
    MutableBytes payload() const { return packet.slice(keys->payload_offset, packet.size() - keys->overhead); }

    // Once it has been decrypted.
    bool authentic() const {
        const Bytes computed(computed_icv, sizeof computed_icv);
        const size_t size = keys->overhead - keys->payload_offset;
        return completed && (size == 16 ? equal_in_constant_time(packet.last(16), computed.first(16))
                                        : equal_in_constant_time(packet.last(size), computed.first(size)));
    }

    const CipherKeys* keys = nullptr;
    MutableBytes packet;  // from the SPI to the end of the ICV
    uint64_t sequence = 0;
    bool completed = false;
    AeadInput aead;
    alignas(16) uint8_t computed_icv[32];
};

// Encrypting also fills in the ICV and CBC's IV. Decrypting also computes the ICV.
enum class CipherDirection { encrypt, decrypt };

using KeyFingerprint = std::array<uint64_t, 2>;

// For one thread at a time; the const functions are for any.
class CipherEngine {
public:
    bool expand(const SaParameters& sa, const SaKeys& keys, CipherKeys& expanded) const;
    KeyFingerprint fingerprint(const Suite& suite, const SaKeys& keys) const;

    // Fetches the part of the keys that a text of this size will need.
    void prefetch(const CipherKeys& keys, size_t size) const;

    // For keys that have their tables. The ICV is written, in either direction.
    void run_gcm(const CipherKeys& keys, CipherDirection direction, MutableBytes text, const AeadInput& aead,
                 uint8_t* icv) const {
        run_gcm(keys, *keys.gcm.load(std::memory_order_relaxed), direction, text, aead, icv);
    }

    // CBC and HMAC run several jobs side by side, so those wait in a queue until `finish`. It holds one group.
    void start(CipherJob& job, CipherDirection direction) {
        const CipherKeys::GcmTables* tables = job.keys->gcm.load(std::memory_order_acquire);
        if (unlikely(tables == nullptr)) return start_other(job, direction);
        run_gcm(job, direction, *tables);
    }
    void finish(CipherDirection direction);

    // Whether any job was of that kind since this was last asked.
    bool take_queued() { return std::exchange(has_queued_, false); }

private:
    void run_gcm(const CipherKeys& keys, const CipherKeys::GcmTables& tables, CipherDirection direction,
                 MutableBytes text, const AeadInput& aead, uint8_t* icv) const {
        gcm_context_data context;
        gcm_functions_[direction == CipherDirection::encrypt][keys.long_key](
            &*tables.expanded, &context, text.data(), text.data(), text.size(), aead.nonce, aead.associated_data,
            keys.associated_size(), icv, gcm_icv_size);
    }
    void run_gcm(CipherJob& job, CipherDirection direction, const CipherKeys::GcmTables& tables) const {
        const MutableBytes text = job.payload();
        job.completed = true;
        run_gcm(*job.keys, tables, direction, text, job.aead,
                direction == CipherDirection::encrypt ? text.end() : job.computed_icv);
    }
    void run_first_gcm(CipherJob& job, CipherDirection direction);
    void start_other(CipherJob& job, CipherDirection direction);
    void run_chacha20_poly1305(CipherJob& job, CipherDirection direction);
    void run_with_hmac(CipherJob* const* jobs, size_t count, CipherDirection direction);
    void hash_key_block(const Suite& suite, const SaKeys& keys, uint8_t pad, uint8_t* state) const;

    MultiBuffer manager_ = start_multi_buffer();
    const aes_gcm_enc_dec_t gcm_functions_[2][2] = {{manager_->gcm128_dec, manager_->gcm256_dec},
                                                    {manager_->gcm128_enc, manager_->gcm256_enc}};
    bool wide_gcm_ = manager_->used_arch == IMB_ARCH_AVX512 && (manager_->features & IMB_FEATURE_VAES) != 0;
    bool has_queued_ = false;
    size_t queue_size_ = 0;
    CipherJob* queue_[limits::group];
    IMB_JOB burst_[limits::group] = {};
};

}  // namespace egw::esp
