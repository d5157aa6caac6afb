#include <intel-ipsec-mb.h>
#include <rte_mbuf.h>

#include <stdexcept>

#include "contender.hh"

namespace egw::bench {
namespace {

class BareCipher : public Contender {
public:
    BareCipher() {
        const uint8_t key[32] = {1};
        init_mb_mgr_auto(manager_.get(), nullptr);
        IMB_AES256_GCM_PRE(manager_, key, &key_);
    }

    void encapsulate(rte_mbuf** frames) override {
        for (unsigned i = 0; i < burst; ++i) run(manager_->gcm256_enc, frames[i], tags_[i]);
    }

    void decapsulate(rte_mbuf** frames) override {
        for (unsigned i = 0; i < burst; ++i) {
            uint8_t tag[16];
            run(manager_->gcm256_dec, frames[i], tag);
            if (memcmp(tag, tags_[i], sizeof tag) != 0) throw std::runtime_error("the bare cipher failed");
        }
    }

private:
    void run(aes_gcm_enc_dec_t cipher, rte_mbuf* frame, uint8_t* tag) {
        auto* data = rte_pktmbuf_mtod(frame, uint8_t*);
        gcm_context_data context;
        cipher(&key_, &context, data, data, RTE_ALIGN_CEIL(frame->data_len + 2, 4), nonce_, nonce_, 12, tag, 16);
    }

    gcm_key_data key_{};
    std::unique_ptr<IMB_MGR, void (*)(IMB_MGR*)> manager_{alloc_mb_mgr(0), free_mb_mgr};
    uint8_t nonce_[16] = {};
    uint8_t tags_[burst][16] = {};
};

}  // namespace

std::unique_ptr<Contender> make_bare_cipher() {
    return std::make_unique<BareCipher>();
}

}  // namespace egw::bench
