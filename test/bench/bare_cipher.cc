#include <intel-ipsec-mb.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "contender.hh"

namespace egw::bench {
namespace {

class BareCipher : public Contender {
public:
    explicit BareCipher(bool copying) : copying_(copying) {
        const uint8_t key[32] = {1};
        init_mb_mgr_auto(manager_.get(), nullptr);
        IMB_AES256_GCM_PRE(manager_, key, &key_);
    }

    void encapsulate(Frames frames) override { run(manager_->gcm256_enc, frames, tags_[0]); }

    void decapsulate(Frames frames) override {
        run(manager_->gcm256_dec, frames, tags_[1]);
        if (memcmp(tags_[0], tags_[1], frames.size() * sizeof(Tag)) != 0)
            throw std::runtime_error("the bare cipher failed");
    }

private:
    using Tag = uint8_t[16];
    static constexpr size_t group = 4;  // copies that are in use at once, and so in the first-level cache

    static size_t size_of(const rte_mbuf* frame) { return RTE_ALIGN_CEIL(frame->data_len + 2, 4); }

    void run(aes_gcm_enc_dec_t cipher, Frames frames, Tag* tags) {
        for (size_t first = 0; first < frames.size(); first += group) {
            const size_t count = std::min(group, frames.size() - first);
            const auto own = [&](size_t i) { return rte_pktmbuf_mtod(frames[first + i], uint8_t*); };
            for (size_t i = 0; i < count && copying_; ++i) memcpy(copies_[i], own(i), size_of(frames[first + i]));
            for (size_t i = 0; i < count; ++i) {
                uint8_t* data = copying_ ? copies_[i] : own(i);
                gcm_context_data context;
                cipher(&key_, &context, data, data, size_of(frames[first + i]), nonce_, nonce_, 12, tags[first + i],
                       sizeof(Tag));
            }
            for (size_t i = 0; i < count && copying_; ++i) memcpy(own(i), copies_[i], size_of(frames[first + i]));
        }
    }

    gcm_key_data key_{};
    alignas(64) uint8_t copies_[group][1536] = {};
    std::unique_ptr<IMB_MGR, void (*)(IMB_MGR*)> manager_{alloc_mb_mgr(0), free_mb_mgr};
    bool copying_;
    uint8_t nonce_[16] = {};
    Tag tags_[2][peer_burst] = {};
};

}  // namespace

std::unique_ptr<Contender> make_bare_cipher(bool copying) {
    return std::make_unique<BareCipher>(copying);
}

}  // namespace egw::bench
