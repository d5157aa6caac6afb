// ESP's cryptography, on Intel's multi-buffer library. Everything is done in place.
#pragma once

#include <array>
#include <utility>

#include "common/cache_aligned.hh"
#include "common/multi_buffer.hh"
#include "common/secret.hh"
#include "wire/sa.hh"

namespace egw::esp {

static_assert(alignof(gcm_key_data) == 64, "the library's header aligns it only if LINUX is defined");

// All that the cipher knows of an SA.
struct CipherKeys {
    struct WithHmac {
        alignas(16) uint8_t encrypt[15 * 16];
        alignas(16) uint8_t decrypt[15 * 16];
        alignas(16) uint8_t iv_seed[16];
        uint8_t inner_state[64];
        uint8_t outer_state[64];
    };

    const Suite* suite;
    aes_gcm_enc_dec_t gcm_encrypt;  // the library's functions, for GCM alone
    aes_gcm_enc_dec_t gcm_decrypt;
    uint32_t payload_offset;
    uint32_t overhead;  // header, IV and ICV
    bool esn;

    // A combined mode's IV is this random number plus the sequence number. So even a key that the host
    // loads again after a restart is very unlikely to meet a nonce twice.
    uint64_t iv_base;
    uint8_t salt[salt_size];
    union {
        gcm_key_data gcm;
        uint8_t chacha20[32];
        WithHmac with_hmac;
    };
};

// One packet's way through the cipher. It must stay where it is until CipherEngine::finish returns.
struct CipherJob {
    // For a packet that has its SPI and, in a combined mode, its IV (RFC 4106 4 and 5, RFC 7634 2 and 2.1). The
    // library reads nonce and associated data at one go, which stalls the CPU unless they were written well
    // before. So all of a group's jobs are prepared before the first is started.
    void prepare(const CipherKeys& with, MutableBytes esp, uint64_t number) {
        const uint64_t spi = esp.u32(0);
        const bool esn = with.esn;
        __builtin_memcpy(nonce + salt_size, esp.slice(esp_header_size, 8).data(), 8);
        __builtin_memcpy(nonce, with.salt, salt_size);
        const MutableBytes associated(associated_data, sizeof associated_data);
        associated.set_u32(0, spi);
        associated.set_u64(4, esn ? number : number << 32);
        keys = &with;
        packet = esp;
        sequence = number;
    }
    size_t associated_size() const { return keys->esn ? 12 : 8; }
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
    alignas(16) uint8_t nonce[12];  // nothing else may lie in the 16 bytes that are read with each
    alignas(16) uint8_t associated_data[12];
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

    // Fetches the part of its keys that a job will need.
    void prefetch(const CipherJob& job) const;

    // CBC and HMAC run several jobs side by side, so those wait in a queue until `finish`. It holds one group.
    void start(CipherJob& job, CipherDirection direction) {
        const CipherKeys& keys = *job.keys;
        if (unlikely(keys.gcm_encrypt == nullptr)) return start_other(job, direction);
        constexpr size_t icv_size = 16, payload_offset = esp_header_size + 8;
        const MutableBytes payload =
            job.packet.slice(payload_offset, job.packet.size() - payload_offset - icv_size);
        gcm_context_data context;
        job.completed = true;
        (direction == CipherDirection::encrypt ? keys.gcm_encrypt : keys.gcm_decrypt)(
            &keys.gcm, &context, payload.data(), payload.data(), payload.size(), job.nonce, job.associated_data,
            job.associated_size(), direction == CipherDirection::encrypt ? payload.end() : job.computed_icv,
            icv_size);
    }
    void finish(CipherDirection direction);

    // Whether any job was of that kind since this was last asked.
    bool take_queued() { return std::exchange(has_queued_, false); }

private:
    void start_other(CipherJob& job, CipherDirection direction);
    void run_chacha20_poly1305(CipherJob& job, CipherDirection direction);
    void run_with_hmac(CipherJob* const* jobs, size_t count, CipherDirection direction);
    void hash_key_block(const Suite& suite, const SaKeys& keys, uint8_t pad, uint8_t* state) const;

    MultiBuffer manager_ = start_multi_buffer();
    bool wide_gcm_ = manager_->used_arch == IMB_ARCH_AVX512 && (manager_->features & IMB_FEATURE_VAES) != 0;
    bool has_queued_ = false;
    size_t queue_size_ = 0;
    CipherJob* queue_[limits::group];
    IMB_JOB burst_[limits::group] = {};
};

}  // namespace egw::esp
