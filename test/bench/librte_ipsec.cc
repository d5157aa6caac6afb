// DPDK's own ESP. It is handed each burst with its SA already found, and checks no selector.
#include <rte_cryptodev.h>
#include <rte_ip.h>
#include <rte_ipsec.h>
#include <rte_malloc.h>

#include <stdexcept>
#include <string>

#include "contender.hh"

namespace egw::bench {
namespace {

void require(bool done, const char* what) {
    if (!done) throw std::runtime_error(std::string("librte_ipsec: cannot ") + what);
}

// Its sessions last as long as the process.
class LibrteIpsec : public Contender {
public:
    explicit LibrteIpsec(const char* device_name) {
        const int found = rte_cryptodev_get_dev_id(device_name);
        require(found >= 0, "find its crypto device");
        device_ = found;
        sessions_ = rte_cryptodev_sym_session_pool_create(
            device_name, 4, rte_cryptodev_sym_get_private_session_size(device_), 0, 0, 0);
        rte_cryptodev_config device_config{0, 1, 0};
        const rte_cryptodev_qp_conf queue_config{128, sessions_};
        require(sessions_ != nullptr && rte_cryptodev_configure(device_, &device_config) == 0 &&
                    rte_cryptodev_queue_pair_setup(device_, 0, &queue_config, 0) == 0 &&
                    rte_cryptodev_start(device_) == 0,
                "start its crypto device");
        make_session(outbound_, true);
        make_session(inbound_, false);
    }

    void encapsulate(rte_mbuf** frames) override { run(outbound_, frames); }
    void decapsulate(rte_mbuf** frames) override { run(inbound_, frames); }

private:
    static void run(const rte_ipsec_session& session, rte_mbuf** frames) {
        for (unsigned i = 0; i < burst; ++i) {
            frames[i]->l2_len = 0;
            frames[i]->l3_len = sizeof(rte_ipv4_hdr);
        }
        const uint16_t prepared = rte_ipsec_pkt_cpu_prepare(&session, frames, burst);
        require(rte_ipsec_pkt_process(&session, frames, prepared) == burst, "process a burst");
    }

    void make_session(rte_ipsec_session& session, bool outbound) {
        static const uint8_t key[32] = {1};
        rte_crypto_sym_xform cipher{};
        cipher.type = RTE_CRYPTO_SYM_XFORM_AEAD;
        cipher.aead.op = outbound ? RTE_CRYPTO_AEAD_OP_ENCRYPT : RTE_CRYPTO_AEAD_OP_DECRYPT;
        cipher.aead.algo = RTE_CRYPTO_AEAD_AES_GCM;
        cipher.aead.key = {key, sizeof key};
        cipher.aead.iv = {sizeof(rte_crypto_op) + sizeof(rte_crypto_sym_op), 12};
        cipher.aead.digest_length = 16;
        cipher.aead.aad_length = 12;

        rte_ipv4_hdr outer{};
        outer.version_ihl = RTE_IPV4_VHL_DEF;
        outer.time_to_live = 64;
        outer.next_proto_id = IPPROTO_ESP;

        rte_ipsec_sa_prm sa{};
        sa.ipsec_xform.spi = 0x1001;
        sa.ipsec_xform.options.esn = 1;
        sa.ipsec_xform.direction = outbound ? RTE_SECURITY_IPSEC_SA_DIR_EGRESS : RTE_SECURITY_IPSEC_SA_DIR_INGRESS;
        sa.ipsec_xform.proto = RTE_SECURITY_IPSEC_SA_PROTO_ESP;
        sa.ipsec_xform.mode = RTE_SECURITY_IPSEC_SA_MODE_TUNNEL;
        sa.ipsec_xform.tunnel.type = RTE_SECURITY_IPSEC_TUNNEL_IPV4;
        sa.ipsec_xform.replay_win_sz = 1024;
        sa.crypto_xform = &cipher;
        sa.tun = {sizeof outer, 0, IPPROTO_IPIP, &outer};

        const int size = rte_ipsec_sa_size(&sa);
        require(size > 0, "size an SA");
        session.sa = static_cast<rte_ipsec_sa*>(rte_zmalloc(nullptr, size, RTE_CACHE_LINE_SIZE));
        session.type = RTE_SECURITY_ACTION_TYPE_CPU_CRYPTO;
        session.crypto.dev_id = device_;
        session.crypto.ses =
            static_cast<rte_cryptodev_sym_session*>(rte_cryptodev_sym_session_create(device_, &cipher, sessions_));
        require(rte_ipsec_sa_init(session.sa, &sa, size) > 0 && rte_ipsec_session_prepare(&session) == 0,
                "make an SA");
    }

    uint8_t device_;
    rte_mempool* sessions_;
    rte_ipsec_session outbound_{};
    rte_ipsec_session inbound_{};
};

}  // namespace

std::unique_ptr<Contender> make_librte_ipsec(const char* device_name) {
    return std::make_unique<LibrteIpsec>(device_name);
}

}  // namespace egw::bench
