// The algorithms that we support, the SA payload (RFC 7296 3.3), and choosing from it.
#pragma once

#include "wire/record.hh"

namespace egw::ike {

// RFC 9370 2.2.1: each of the last seven types is an additional key exchange, and has the IDs of the groups.
enum class TransformType : uint8_t {
    cipher = 1,
    prf,
    integrity,
    group,
    esn,
    addke1,
    addke2,
    addke3,
    addke4,
    addke5,
    addke6,
    addke7
};
enum class Protocol : uint8_t { none, ike, ah, esp };

struct Transform {
    TransformType type{};
    uint16_t id = 0;
    uint16_t key_bits = 0;  // 0 without a Key Length attribute

    auto fields() { return std::tie(type, id, key_bits); }
    bool additional() const { return type >= TransformType::addke1 && type <= TransformType::addke7; }
    bool operator==(const Transform& other) const {
        return type == other.type && id == other.id && key_bits == other.key_bits;
    }
};

// Within a type, the preferred comes first. So it does among proposals.
using Proposal = std::vector<Transform>;
using Proposals = std::vector<Proposal>;

struct Algorithm {
    Transform transform;
    const char* name;     // as strongSwan spells it
    const char* library;  // as OpenSSL does
    uint16_t size;        // of its key with any salt, or of an initiator's key exchange value
};

inline constexpr Algorithm algorithms[] = {
    {{TransformType::cipher, 11, 0}, "null", nullptr, 0},  // ESP only
    {{TransformType::cipher, 12, 128}, "aes128", "AES-128-CBC", 16},
    {{TransformType::cipher, 12, 256}, "aes256", "AES-256-CBC", 32},
    {{TransformType::cipher, 20, 128}, "aes128gcm16", "AES-128-GCM", 20},
    {{TransformType::cipher, 20, 256}, "aes256gcm16", "AES-256-GCM", 36},
    {{TransformType::cipher, 28, 0}, "chacha20poly1305", "ChaCha20-Poly1305", 36},
    {{TransformType::prf, 5, 0}, "prfsha256", "SHA256", 32},
    {{TransformType::prf, 6, 0}, "prfsha384", "SHA384", 48},
    {{TransformType::prf, 7, 0}, "prfsha512", "SHA512", 64},
    {{TransformType::integrity, 12, 0}, "sha256", "SHA256", 32},
    {{TransformType::integrity, 13, 0}, "sha384", "SHA384", 48},
    {{TransformType::integrity, 14, 0}, "sha512", "SHA512", 64},
    {{TransformType::group, 14, 0}, "modp2048", "modp_2048", 256},
    {{TransformType::group, 15, 0}, "modp3072", "modp_3072", 384},
    {{TransformType::group, 16, 0}, "modp4096", "modp_4096", 512},
    {{TransformType::group, 19, 0}, "ecp256", "P-256", 64},
    {{TransformType::group, 20, 0}, "ecp384", "P-384", 96},
    {{TransformType::group, 21, 0}, "ecp521", "P-521", 132},
    {{TransformType::group, 31, 0}, "x25519", "X25519", 32},
    {{TransformType::group, 36, 0}, "mlkem768", "ML-KEM-768", 1184},
    {{TransformType::group, 37, 0}, "mlkem1024", "ML-KEM-1024", 1568},
    {{TransformType::esn, 0, 0}, "noesn", nullptr, 0},
    {{TransformType::esn, 1, 0}, "esn", nullptr, 0},
};

constexpr uint16_t null_cipher = 11;
constexpr Transform hmac_sha256{TransformType::integrity, 12, 0};
constexpr Transform with_esn{TransformType::esn, 1, 0};

constexpr bool combined_mode(const Transform& cipher) {
    return cipher.id == 20 || cipher.id == 28;
}

// These give nullptr if there is none. An additional key exchange has the algorithm of its group.
const Algorithm* find_algorithm(const Transform& transform);
const Algorithm* first_algorithm(const Proposal& proposal, TransformType type);

uint16_t group_of(const Proposal& proposal);  // its first, or 0
bool has_group(const Proposals& proposals, uint16_t group);

// The groups of a choice's additional key exchanges, in their order.
std::vector<uint16_t> additional_groups(const Proposal& chosen);
bool has_additional(const Proposal& proposal);

// Whether every choice from it is a suite that we can run.
bool usable(const Proposal& proposal, Protocol protocol);

// For IKE_AUTH, which has no key exchange of its own (RFC 7296 1.2).
Proposals without_groups(Proposals proposals);

// Those with no additional key exchange, if there are any. A peer may stumble over a type that it does not know.
Proposals preferring_single_exchange(const Proposals& proposals);

// A proposal as it is sent.
struct Offer {
    uint8_t number = 0;
    Protocol protocol = Protocol::none;
    uint64_t spi = 0;
    uint8_t spi_size = 0;
    Proposal transforms;
};

std::vector<Offer> read_offers(Bytes sa_payload);
Buffer write_offers(const std::vector<Offer>& offers);
std::vector<Offer> offers_of(const Proposals& proposals, Protocol protocol, uint64_t spi, uint8_t spi_size);

// One transform of each type that both sides have, in our order of preference. But a choice that suits the
// group of the peer's KE payload, 0 for none, comes before all others, since it saves a round trip.
std::optional<Offer> choose(const Proposals& ours, const std::vector<Offer>& theirs, Protocol protocol,
                            uint8_t spi_size, uint16_t their_group);

// Whether a choice that was made could be made from `ours`.
inline bool has_suite(const Proposals& ours, const Proposal& chosen, Protocol protocol) {
    return choose(ours, offers_of({chosen}, protocol, 0, 0), protocol, 0, 0).has_value();
}

// The responder's choice, if it is one and comes from `ours`.
std::optional<Offer> check_choice(const Proposals& ours, Bytes sa_payload, Protocol protocol, uint8_t spi_size);

}  // namespace egw::ike
