#include "esp/cipher.hh"

#include <new>

#include "common/secret.hh"

namespace egw::esp {
namespace {

constexpr size_t nonce_size = 12;

// RFC 4106 4 and 5, RFC 7634 2 and 2.1. Returns the size of the associated data.
size_t prepare_combined_mode(CipherJob& job, bool sealing) {
    const MutableBytes start = job.packet.first(esp_header_size + 8);
    const uint64_t sequence = job.sequence;
    const uint64_t iv = sealing ? job.keys->iv_base + sequence : start.u64(esp_header_size);
    const uint64_t salt = Bytes(job.keys->salt, salt_size).u32(0);
    const uint64_t spi = start.u32(0);
    const bool esn = job.esn;
    if (sealing) start.set_u64(esp_header_size, iv);

    // Each is written as the library reads it, eight bytes and then four: any other way stalls the CPU.
    const MutableBytes nonce(job.nonce, nonce_size);
    nonce.set_u64(0, salt << 32 | iv >> 32);
    nonce.set_u32(8, iv);
    const MutableBytes associated(job.associated_data, sizeof job.associated_data);
    associated.set_u64(0, spi << 32 | static_cast<uint32_t>(esn ? sequence >> 32 : sequence));
    associated.set_u32(8, sequence);
    return esn ? 12 : 8;
}

void describe_chacha20_poly1305(CipherJob& job, bool sealing, IMB_JOB& work) {
    work.u.CHACHA20_POLY1305.aad_len_in_bytes = prepare_combined_mode(job, sealing);
    work.u.CHACHA20_POLY1305.aad = job.associated_data;
    work.cipher_mode = IMB_CIPHER_CHACHA20_POLY1305;
    work.hash_alg = IMB_AUTH_CHACHA20_POLY1305;
    work.enc_keys = work.dec_keys = job.keys->chacha20;
    work.key_len_in_bytes = sizeof job.keys->chacha20;
    work.iv = job.nonce;
    work.iv_len_in_bytes = nonce_size;
    work.hash_start_src_offset_in_bytes = work.cipher_start_src_offset_in_bytes;
    work.msg_len_to_hash_in_bytes = work.msg_len_to_cipher_in_bytes;
}

void describe_cbc(CipherJob& job, bool sealing, IMB_JOB& work) {
    const MutableBytes iv = job.packet.slice(esp_header_size, job.suite->iv_size);
    work.cipher_mode = IMB_CIPHER_CBC;
    work.enc_keys = job.keys->with_hmac.encrypt;
    work.dec_keys = job.keys->with_hmac.decrypt;
    work.key_len_in_bytes = job.suite->key_size;
    work.iv = iv.data();
    work.iv_len_in_bytes = iv.size();
    if (!sealing) return;

    // RFC 3602 3 wants an IV that nobody can predict. Chaining starts one block early, from a secret
    // seed, over the sequence number: the first block that comes out is the IV.
    iv.set_u64(0, 0);
    iv.set_u64(8, job.sequence);
    work.iv = job.keys->with_hmac.iv_seed;
    work.dst = iv.data();
    work.cipher_start_src_offset_in_bytes -= iv.size();
    work.msg_len_to_cipher_in_bytes += iv.size();
}

void describe_hmac(CipherJob& job, IMB_JOB& work) {
    const size_t hash_size = job.suite->auth_key_size;
    work.hash_alg = hash_size == 32   ? IMB_AUTH_HMAC_SHA_256
                    : hash_size == 48 ? IMB_AUTH_HMAC_SHA_384
                                      : IMB_AUTH_HMAC_SHA_512;
    work.u.HMAC._hashed_auth_key_xor_ipad = job.keys->with_hmac.inner_state;
    work.u.HMAC._hashed_auth_key_xor_opad = job.keys->with_hmac.outer_state;
    work.msg_len_to_hash_in_bytes = job.packet.size() - job.suite->icv_size;
    if (job.esn) {  // RFC 4303 3.3.2.1: the high half follows the trailer. It borrows the ICV's place.
        job.packet.set_u32(work.msg_len_to_hash_in_bytes, job.sequence >> 32);
        work.msg_len_to_hash_in_bytes += 4;
    }
}

void complete(const IMB_JOB& work) {
    CipherJob& job = *static_cast<CipherJob*>(work.user_data);
    const Bytes computed(job.computed_icv, job.suite->icv_size);
    if (work.status != IMB_STATUS_COMPLETED) return;
    if (work.cipher_direction == IMB_DIR_ENCRYPT) {
        job.packet.last(computed.size()).set(0, computed);
        job.succeeded = true;
    } else {
        job.succeeded = equal_in_constant_time(computed, {job.received_icv, computed.size()});
    }
}

}  // namespace

CipherEngine::CipherEngine() : manager_(alloc_mb_mgr(0), free_mb_mgr) {
    if (!manager_) throw std::bad_alloc();
    IMB_ARCH architecture = IMB_ARCH_NONE;
    init_mb_mgr_auto(manager_.get(), &architecture);
    usable_ = architecture >= IMB_ARCH_SSE && manager_->imb_errno == 0;  // it has also tested itself
}

// RFC 2104: the library wants the hash's state after the padded key.
void CipherEngine::hash_key_block(const Suite& suite, const SaKeys& keys, uint8_t pad, uint8_t* state) const {
    Secret<std::array<uint8_t, IMB_SHA_512_BLOCK_SIZE>> block;
    const Bytes key = Bytes(keys.auth_key, sizeof keys.auth_key).first(suite.auth_key_size);
    block->fill(pad);
    for (size_t i = 0; i < key.size(); ++i) (*block)[i] ^= key[i];
    const auto hash_one_block = suite.auth_key_size == 32   ? manager_->sha256_one_block
                                : suite.auth_key_size == 48 ? manager_->sha384_one_block
                                                            : manager_->sha512_one_block;
    hash_one_block(block->data(), state);
}

bool CipherEngine::expand(const Suite& suite, const SaKeys& keys, ExpandedKeys& expanded) const {
    if (suite.auth_key_size == 0) {
        const size_t key_size = suite.key_size - salt_size;
        memcpy(expanded.salt, keys.key + key_size, salt_size);
        if (suite.cipher == Cipher::aes_gcm) {
            (key_size == 16 ? manager_->gcm128_pre : manager_->gcm256_pre)(keys.key, &expanded.gcm);
        } else {
            memcpy(expanded.chacha20, keys.key, key_size);
        }
    } else {
        ExpandedKeys::WithHmac& separate = expanded.with_hmac;
        if (suite.cipher == Cipher::aes_cbc) {
            const auto expand_aes = suite.key_size == 16 ? manager_->keyexp_128 : manager_->keyexp_256;
            expand_aes(keys.key, separate.encrypt, separate.decrypt);
            if (!platform::fill_random({separate.iv_seed, sizeof separate.iv_seed})) return false;
        }
        hash_key_block(suite, keys, 0x36, separate.inner_state);
        hash_key_block(suite, keys, 0x5c, separate.outer_state);
    }
    return platform::fill_random({reinterpret_cast<uint8_t*>(&expanded.iv_base), sizeof expanded.iv_base});
}

KeyFingerprint CipherEngine::fingerprint(const Suite& suite, const SaKeys& keys) const {
    uint64_t digest[IMB_SHA256_DIGEST_SIZE_IN_BYTES / 8];
    if (suite.cipher == Cipher::null) {
        IMB_SHA256(manager_, keys.auth_key, suite.auth_key_size, digest);
    } else {
        IMB_SHA256(manager_, keys.key, suite.key_size, digest);
    }
    return {digest[0], digest[1]};
}

void CipherEngine::seal(CipherJob& job) {
    job.suite->cipher == Cipher::aes_gcm ? run_gcm(job, true) : submit(job, true);
}

void CipherEngine::open(CipherJob& job) {
    job.suite->cipher == Cipher::aes_gcm ? run_gcm(job, false) : submit(job, false);
}

// GCM gains nothing from the job queue, so it is called directly.
void CipherEngine::run_gcm(CipherJob& job, bool sealing) {
    const size_t associated_size = prepare_combined_mode(job, sealing);
    const bool short_key = job.suite->key_size == 16 + salt_size;
    const auto run = sealing ? (short_key ? manager_->gcm128_enc : manager_->gcm256_enc)
                             : (short_key ? manager_->gcm128_dec : manager_->gcm256_dec);
    const MutableBytes payload = job.payload();
    const MutableBytes icv = job.packet.last(16);
    gcm_context_data context;
    run(&job.keys->gcm, &context, payload.data(), payload.data(), payload.size(), job.nonce, job.associated_data,
        associated_size, sealing ? icv.data() : job.computed_icv, icv.size());
    job.succeeded = sealing || equal_in_constant_time(icv, {job.computed_icv, icv.size()});
}

void CipherEngine::submit(CipherJob& job, bool sealing) {
    job.succeeded = false;
    queued_ = true;
    if (!sealing)
        MutableBytes(job.received_icv, sizeof job.received_icv).set(0, job.packet.last(job.suite->icv_size));

    IMB_JOB& work = *IMB_GET_NEXT_JOB(manager_.get());
    work = IMB_JOB{};
    work.user_data = &job;
    work.cipher_direction = sealing ? IMB_DIR_ENCRYPT : IMB_DIR_DECRYPT;
    work.chain_order = sealing ? IMB_ORDER_CIPHER_HASH : IMB_ORDER_HASH_CIPHER;
    work.cipher_mode = IMB_CIPHER_NULL;
    work.src = job.packet.data();
    work.dst = job.payload().data();
    work.cipher_start_src_offset_in_bytes = esp_header_size + job.suite->iv_size;
    work.msg_len_to_cipher_in_bytes = job.payload().size();
    work.auth_tag_output = job.computed_icv;
    work.auth_tag_output_len_in_bytes = job.suite->icv_size;
    if (job.suite->cipher == Cipher::chacha20_poly1305) {
        describe_chacha20_poly1305(job, sealing, work);
    } else {
        if (job.suite->cipher == Cipher::aes_cbc) describe_cbc(job, sealing, work);
        describe_hmac(job, work);
    }
    for (IMB_JOB* done = IMB_SUBMIT_JOB(manager_.get()); done != nullptr;
         done = IMB_GET_COMPLETED_JOB(manager_.get())) {
        complete(*done);
    }
}

void CipherEngine::finish() {
    if (!queued_) return;
    while (const IMB_JOB* done = IMB_FLUSH_JOB(manager_.get())) complete(*done);
}

}  // namespace egw::esp
