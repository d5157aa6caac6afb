#include "esp/cipher.hh"

#include <algorithm>

namespace egw::esp {
namespace {

void describe_cbc(const CipherJob& job, CipherDirection direction, IMB_JOB& described) {
    const MutableBytes iv = job.packet.slice(esp_header_size, IMB_AES_BLOCK_SIZE);
    MutableBytes blocks = job.payload();
    described.iv = iv.data();
    if (direction == CipherDirection::encrypt) {
        // RFC 3602 3 wants an IV that nobody can predict. Chaining starts one block early, from a secret
        // seed, over the sequence number: the first block that comes out is the IV.
        iv.set_u64(0, 0);
        iv.set_u64(8, job.sequence);
        described.iv = (*job.keys->with_hmac)->iv_seed;
        blocks = job.packet.slice(esp_header_size, iv.size() + blocks.size());
    }
    described.iv_len_in_bytes = iv.size();
    described.enc_keys = (*job.keys->with_hmac)->encrypt;
    described.dec_keys = (*job.keys->with_hmac)->decrypt;
    described.key_len_in_bytes = job.keys->suite->key_size;
    described.dst = blocks.data();
    described.cipher_start_src_offset_in_bytes = blocks.data() - job.packet.data();
    described.msg_len_to_cipher_in_bytes = blocks.size();
}

// RFC 4303 3.3.2.1: the high half of an extended number follows the trailer, so it borrows the ICV's place.
// Returns what was there.
uint32_t describe_hmac(CipherJob& job, CipherDirection direction, IMB_JOB& described) {
    const MutableBytes icv = job.packet.last(job.keys->suite->icv_size);
    const uint32_t displaced = icv.u32(0);
    icv.set_u32(0, job.sequence >> 32);
    described.u.HMAC._hashed_auth_key_xor_ipad = (*job.keys->with_hmac)->inner_state;
    described.u.HMAC._hashed_auth_key_xor_opad = (*job.keys->with_hmac)->outer_state;
    described.msg_len_to_hash_in_bytes = job.packet.size() - icv.size() + (job.keys->esn ? 4 : 0);
    described.auth_tag_output = direction == CipherDirection::encrypt ? icv.data() : job.computed_icv;
    described.auth_tag_output_len_in_bytes = icv.size();
    return displaced;
}

IMB_HASH_ALG hmac_of(const Suite& suite) {
    return suite.auth_key_size == 32   ? IMB_AUTH_HMAC_SHA_256
           : suite.auth_key_size == 48 ? IMB_AUTH_HMAC_SHA_384
                                       : IMB_AUTH_HMAC_SHA_512;
}

IMB_CIPHER_DIRECTION direction_of(CipherDirection direction) {
    return direction == CipherDirection::encrypt ? IMB_DIR_ENCRYPT : IMB_DIR_DECRYPT;
}

}  // namespace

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

bool CipherEngine::expand(const SaParameters& sa, const SaKeys& keys, CipherKeys& expanded) const {
    const Suite& suite = suites[sa.suite];
    expanded.suite = &suite;
    expanded.payload_offset = esp_header_size + suite.iv_size;
    expanded.overhead = expanded.payload_offset + suite.icv_size;
    expanded.esn = sa.esn != 0;
    if (suite.auth_key_size == 0) {
        const size_t key_size = suite.key_size - salt_size;
        expanded.long_key = key_size == 32;
        memcpy(expanded.combined->key, keys.key, key_size);
        memcpy(expanded.combined->salt, keys.key + key_size, salt_size);
    } else {
        expanded.with_hmac = std::make_unique<Secret<CipherKeys::WithHmac>>();
        CipherKeys::WithHmac& separate = **expanded.with_hmac;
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

// GCM's round keys are followed by powers of the hash key. The wide code has 48 of those, the highest first, and
// reads one for each block.
void CipherEngine::prefetch(const CipherKeys& keys, size_t size) const {
    const CipherKeys::GcmTables* tables = keys.gcm.load(std::memory_order_relaxed);
    if (tables == nullptr) {
        if (keys.with_hmac != nullptr) prefetch_lines(keys.with_hmac.get(), sizeof *keys.with_hmac);
        return;
    }
    const gcm_key_data& gcm = *tables->expanded;
    constexpr size_t round_keys = sizeof gcm.expanded_keys;
    constexpr size_t powers = sizeof gcm.ghash_keys.vaes_avx512;
    if (!wide_gcm_) return prefetch_lines(&gcm, round_keys + sizeof gcm.ghash_keys.sse_avx);
    const size_t unread = powers - std::min(powers, size + 16);
    prefetch_lines(&gcm, round_keys);
    prefetch_lines(gcm.ghash_keys.vaes_avx512.shifted_hkey + unread, powers - unread);
}

// With no memory to keep the tables in, each packet makes them anew. Of two threads that make them, one keeps its.
__attribute__((noinline, cold)) void CipherEngine::run_first_gcm(CipherJob& job, CipherDirection direction) {
    const CipherKeys& keys = *job.keys;
    CipherKeys::GcmTables for_now;
    std::unique_ptr<CipherKeys::GcmTables> to_keep;
    try {
        to_keep = std::make_unique<CipherKeys::GcmTables>();
    } catch (const std::bad_alloc&) {
        to_keep = nullptr;
    }
    CipherKeys::GcmTables& tables = to_keep != nullptr ? *to_keep : for_now;
    (keys.long_key ? manager_->gcm256_pre : manager_->gcm128_pre)(keys.combined->key, &*tables.expanded);
    run_gcm(job, direction, tables);
    const CipherKeys::GcmTables* none = nullptr;
    // NOLINTNEXTLINE(bugprone-unused-return-value): the keys own them now
    if (keys.gcm.compare_exchange_strong(none, to_keep.get())) static_cast<void>(to_keep.release());
    wipe_stack();
}

__attribute__((noinline)) void CipherEngine::start_other(CipherJob& job, CipherDirection direction) {
    if (job.keys->suite->cipher == Cipher::aes_gcm) return run_first_gcm(job, direction);
    if (job.keys->suite->cipher == Cipher::chacha20_poly1305) return run_chacha20_poly1305(job, direction);
    if (queue_size_ == limits::group) finish(direction);
    queue_[queue_size_++] = &job;
}

void CipherEngine::run_chacha20_poly1305(CipherJob& job, CipherDirection direction) {
    IMB_JOB& described = *IMB_GET_NEXT_JOB(manager_.get());
    described = IMB_JOB{};
    described.cipher_direction = direction_of(direction);
    described.chain_order = direction == CipherDirection::encrypt ? IMB_ORDER_CIPHER_HASH : IMB_ORDER_HASH_CIPHER;
    described.cipher_mode = IMB_CIPHER_CHACHA20_POLY1305;
    described.hash_alg = IMB_AUTH_CHACHA20_POLY1305;
    described.enc_keys = described.dec_keys = job.keys->combined->key;
    described.key_len_in_bytes = sizeof job.keys->combined->key;
    described.iv = job.aead.nonce;
    described.iv_len_in_bytes = sizeof job.aead.nonce;
    described.u.CHACHA20_POLY1305.aad = job.aead.associated_data;
    described.u.CHACHA20_POLY1305.aad_len_in_bytes = job.keys->associated_size();
    described.src = described.dst = job.payload().data();
    described.msg_len_to_hash_in_bytes = described.msg_len_to_cipher_in_bytes = job.payload().size();
    described.auth_tag_output = direction == CipherDirection::encrypt ? job.payload().end() : job.computed_icv;
    described.auth_tag_output_len_in_bytes = job.keys->suite->icv_size;
    const IMB_JOB* done = IMB_SUBMIT_JOB(manager_.get());
    if (done == nullptr) done = IMB_FLUSH_JOB(manager_.get());
    job.completed = done == &described && done->status == IMB_STATUS_COMPLETED;
}

// A burst has one suite. Its longest jobs go first, so that none is left to end with the other lanes empty.
void CipherEngine::finish(CipherDirection direction) {
    if (queue_size_ == 0) return;
    has_queued_ = true;
    CipherJob** const end = queue_ + std::exchange(queue_size_, 0);
    const auto sooner = [](const CipherJob* one, const CipherJob* other) {
        return one->keys->suite != other->keys->suite ? one->keys->suite < other->keys->suite
                                                      : one->packet.size() > other->packet.size();
    };
    if (!std::is_sorted(queue_, end, sooner)) std::sort(queue_, end, sooner);
    for (CipherJob** first = queue_; first != end;) {
        CipherJob** const next =
            std::find_if(first, end, [&](auto* job) { return job->keys->suite != (*first)->keys->suite; });
        run_with_hmac(first, next - first, direction);
        first = next;
    }
}

// The library's own checks are skipped. It wants whole blocks, at least one, and under 65,535 bytes:
// inbound::admit, outbound::wrap and the size of an IP packet see to those.
void CipherEngine::run_with_hmac(CipherJob* const* jobs, size_t count, CipherDirection direction) {
    const Suite& suite = *jobs[0]->keys->suite;
    uint32_t displaced[limits::group];
    for (size_t i = 0; i < count; ++i) {
        burst_[i].src = jobs[i]->packet.data();
        if (suite.cipher == Cipher::aes_cbc) describe_cbc(*jobs[i], direction, burst_[i]);
        displaced[i] = describe_hmac(*jobs[i], direction, burst_[i]);
    }
    const auto hash = [&] {
        return IMB_SUBMIT_HASH_BURST_NOCHECK(manager_.get(), burst_, count, hmac_of(suite)) == count;
    };
    const auto cipher = [&] {
        return suite.cipher == Cipher::null ||
               IMB_SUBMIT_CIPHER_BURST_NOCHECK(manager_.get(), burst_, count, IMB_CIPHER_CBC,
                                               direction_of(direction),
                                               static_cast<IMB_KEY_SIZE_BYTES>(suite.key_size)) == count;
    };
    const bool completed = direction == CipherDirection::encrypt ? cipher() && hash() : hash() && cipher();
    for (size_t i = 0; i < count; ++i) {
        jobs[i]->completed = completed;
        if (direction == CipherDirection::decrypt) jobs[i]->packet.last(suite.icv_size).set_u32(0, displaced[i]);
    }
}

}  // namespace egw::esp
