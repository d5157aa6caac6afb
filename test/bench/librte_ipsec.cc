// DPDK's own ESP, at its best: a packet's flow or SPI is the index of its SA, and no selector is checked.
#include <rte_cryptodev.h>
#include <rte_ip.h>
#include <rte_ipsec.h>
#include <rte_malloc.h>

#include <set>

#include "contender.hh"
#include "traffic.hh"

namespace egw::bench {
namespace {

constexpr uint16_t iv_offset = sizeof(rte_crypto_op) + sizeof(rte_crypto_sym_op);
const std::vector<uint8_t> key(32, 1);

void require(bool done, const char* what) {
    if (!done) throw std::runtime_error(std::string("librte_ipsec: cannot ") + what);
}

void start_once(uint8_t device, rte_mempool* sessions) {
    static std::set<uint8_t> started;
    rte_cryptodev_config device_config{0, 1, 0};
    const rte_cryptodev_qp_conf queue_config{128, sessions};
    require(!started.insert(device).second || (rte_cryptodev_configure(device, &device_config) == 0 &&
                                               rte_cryptodev_queue_pair_setup(device, 0, &queue_config, 0) == 0 &&
                                               rte_cryptodev_start(device) == 0),
            "start its crypto device");
}

rte_crypto_sym_xform* describe_gcm(rte_crypto_sym_xform& cipher, bool outbound) {
    cipher.type = RTE_CRYPTO_SYM_XFORM_AEAD;
    cipher.aead.op = outbound ? RTE_CRYPTO_AEAD_OP_ENCRYPT : RTE_CRYPTO_AEAD_OP_DECRYPT;
    cipher.aead.algo = RTE_CRYPTO_AEAD_AES_GCM;
    cipher.aead.key = {key.data(), 32};
    cipher.aead.iv = {iv_offset, 12};
    cipher.aead.digest_length = 16;
    cipher.aead.aad_length = 12;
    return &cipher;
}

rte_crypto_sym_xform* describe_cbc(rte_crypto_sym_xform& cipher, rte_crypto_sym_xform& hash, bool outbound) {
    cipher.type = RTE_CRYPTO_SYM_XFORM_CIPHER;
    cipher.cipher.op = outbound ? RTE_CRYPTO_CIPHER_OP_ENCRYPT : RTE_CRYPTO_CIPHER_OP_DECRYPT;
    cipher.cipher.algo = RTE_CRYPTO_CIPHER_AES_CBC;
    cipher.cipher.key = {key.data(), 32};
    cipher.cipher.iv = {iv_offset, 16};
    hash.type = RTE_CRYPTO_SYM_XFORM_AUTH;
    hash.auth.op = outbound ? RTE_CRYPTO_AUTH_OP_GENERATE : RTE_CRYPTO_AUTH_OP_VERIFY;
    hash.auth.algo = RTE_CRYPTO_AUTH_SHA256_HMAC;
    hash.auth.key = {key.data(), 32};
    hash.auth.digest_length = 16;
    rte_crypto_sym_xform* first = outbound ? &cipher : &hash;
    first->next = outbound ? &hash : &cipher;
    return first;
}

// Its sessions last as long as the process.
class LibrteIpsec : public Contender {
public:
    LibrteIpsec(const std::string& device, const std::string& suite, unsigned tunnels)
        : gcm_(suite == "aes256gcm16") {
        static unsigned pools = 0;
        const int found = rte_cryptodev_get_dev_id(device.c_str());
        require(found >= 0, "find its crypto device");
        device_ = found;
        sessions_ =
            rte_cryptodev_sym_session_pool_create(("sessions" + std::to_string(++pools)).c_str(), 2 * tunnels,
                                                  rte_cryptodev_sym_get_private_session_size(device_), 0, 0, 0);
        require(sessions_ != nullptr, "make room for its sessions");
        start_once(device_, sessions_);
        for (unsigned i = 0; i < tunnels; ++i) outbound_.push_back(make_session(first_spi + i, true));
        for (unsigned i = 0; i < tunnels; ++i) inbound_.push_back(make_session(first_spi + i, false));
    }

    void encapsulate(Frames frames) override {
        run(outbound_, frames, bytes_in(frames[0]).u32(12) == near_host ? 16 : 12, far_hosts);
    }
    void decapsulate(Frames frames) override { run(inbound_, frames, ipv4_header_size, first_spi); }

private:
    // As in DPDK's sample gateway, all SAs are found first, and then each run of packets with one SA is served.
    static void run(const std::vector<rte_ipsec_session>& all, Frames frames, size_t offset, uint32_t first) {
        const rte_ipsec_session* sessions[peer_burst];
        for (size_t i = 0; i < frames.size(); ++i) {
            frames[i]->l2_len = 0;
            frames[i]->l3_len = sizeof(rte_ipv4_hdr);
            if (all.size() == 1) continue;
            sessions[i] = &all[bytes_in(frames[i]).u32(offset) - first];
            rte_prefetch0(sessions[i]->sa);
            rte_prefetch0(sessions[i]->crypto.ses);
        }
        if (all.size() == 1) return serve(all[0], frames);
        for (size_t start = 0, end = 0; start < frames.size(); start = end) {
            while (end < frames.size() && sessions[end] == sessions[start]) ++end;
            serve(*sessions[start], frames.subspan(start, end - start));
        }
    }

    static void serve(const rte_ipsec_session& session, Frames frames) {
        const uint16_t prepared = rte_ipsec_pkt_cpu_prepare(&session, frames.data(), frames.size());
        require(rte_ipsec_pkt_process(&session, frames.data(), prepared) == frames.size(), "process a burst");
    }

    rte_ipsec_session make_session(uint32_t spi, bool outbound) {
        rte_ipv4_hdr outer{};
        outer.version_ihl = RTE_IPV4_VHL_DEF;
        outer.time_to_live = 64;
        outer.next_proto_id = IPPROTO_ESP;

        rte_crypto_sym_xform cipher{};
        rte_crypto_sym_xform hash{};
        rte_ipsec_sa_prm sa{};
        sa.ipsec_xform.spi = spi;
        sa.ipsec_xform.salt = 0x01010101;
        sa.ipsec_xform.options.esn = 1;
        sa.ipsec_xform.direction = outbound ? RTE_SECURITY_IPSEC_SA_DIR_EGRESS : RTE_SECURITY_IPSEC_SA_DIR_INGRESS;
        sa.ipsec_xform.proto = RTE_SECURITY_IPSEC_SA_PROTO_ESP;
        sa.ipsec_xform.mode = RTE_SECURITY_IPSEC_SA_MODE_TUNNEL;
        sa.ipsec_xform.tunnel.type = RTE_SECURITY_IPSEC_TUNNEL_IPV4;
        sa.ipsec_xform.replay_win_sz = 1024;
        sa.crypto_xform = gcm_ ? describe_gcm(cipher, outbound) : describe_cbc(cipher, hash, outbound);
        sa.tun = {sizeof outer, 0, IPPROTO_IPIP, &outer};

        const int size = rte_ipsec_sa_size(&sa);
        require(size > 0, "size an SA");
        rte_ipsec_session session{};
        session.sa = static_cast<rte_ipsec_sa*>(rte_zmalloc(nullptr, size, RTE_CACHE_LINE_SIZE));
        session.type = RTE_SECURITY_ACTION_TYPE_CPU_CRYPTO;
        session.crypto.dev_id = device_;
        session.crypto.ses = static_cast<rte_cryptodev_sym_session*>(
            rte_cryptodev_sym_session_create(device_, sa.crypto_xform, sessions_));
        require(rte_ipsec_sa_init(session.sa, &sa, size) > 0 && rte_ipsec_session_prepare(&session) == 0,
                "make an SA");
        return session;
    }

    bool gcm_;
    uint8_t device_;
    rte_mempool* sessions_;
    std::vector<rte_ipsec_session> outbound_;
    std::vector<rte_ipsec_session> inbound_;
};

}  // namespace

std::unique_ptr<Contender> make_librte_ipsec(const std::string& device, const std::string& suite,
                                             unsigned tunnels) {
    return std::make_unique<LibrteIpsec>(device, suite, tunnels);
}

}  // namespace egw::bench
