// The sizes in an ESP packet (RFC 4303 2), for each suite.
#pragma once

#include <cstddef>
#include <cstdint>

namespace egw {

constexpr size_t esp_header_size = 8;   // SPI and sequence number
constexpr size_t esp_trailer_size = 2;  // pad length and next header
constexpr size_t salt_size = 4;         // RFC 4106 4, RFC 7634 2
constexpr uint16_t nat_traversal_port = 4500;

enum class Cipher : uint8_t { aes_gcm, chacha20_poly1305, aes_cbc, null };

struct Suite {
    const char* name;  // as strongSwan spells it
    Cipher cipher;
    uint8_t key_size;       // with the salt, if there is one
    uint8_t auth_key_size;  // also the size of the SHA-2 hash (RFC 4868 2.1.1); 0 for combined modes
    uint8_t iv_size;
    uint8_t alignment;  // of the padded plaintext; a power of two
    uint8_t icv_size;
};

inline constexpr Suite suites[] = {
    {"aes128gcm16", Cipher::aes_gcm, 20, 0, 8, 4, 16},
    {"aes256gcm16", Cipher::aes_gcm, 36, 0, 8, 4, 16},
    {"chacha20poly1305", Cipher::chacha20_poly1305, 36, 0, 8, 4, 16},
    {"aes128-sha256", Cipher::aes_cbc, 16, 32, 16, 16, 16},
    {"aes128-sha384", Cipher::aes_cbc, 16, 48, 16, 16, 24},
    {"aes128-sha512", Cipher::aes_cbc, 16, 64, 16, 16, 32},
    {"aes256-sha256", Cipher::aes_cbc, 32, 32, 16, 16, 16},
    {"aes256-sha384", Cipher::aes_cbc, 32, 48, 16, 16, 24},
    {"aes256-sha512", Cipher::aes_cbc, 32, 64, 16, 16, 32},
    {"null-sha256", Cipher::null, 0, 32, 0, 4, 16},
};
constexpr size_t suite_count = sizeof suites / sizeof suites[0];

// Of the SAs between our own enclaves.
constexpr uint16_t hop_suite = 1;
static_assert(suites[hop_suite].cipher == Cipher::aes_gcm && suites[hop_suite].key_size == 36);

constexpr uint16_t integrity_only_suite = 9;
static_assert(suites[integrity_only_suite].cipher == Cipher::null);

}  // namespace egw
