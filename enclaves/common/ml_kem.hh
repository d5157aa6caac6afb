// ML-KEM (FIPS 203), from mlkem-native.
#pragma once

#include "common/key_exchange.hh"

namespace egw::crypto {

// A parameter set, with the algorithms of FIPS 203 6. They take their randomness last, and return 0 if they
// succeed.
struct MlKem {
    static constexpr size_t seed_size = 64, message_size = 32, secret_size = 32;

    size_t encapsulation_key_size;
    size_t decapsulation_key_size;
    size_t ciphertext_size;
    int (*generate)(uint8_t* encapsulation_key, uint8_t* decapsulation_key, const uint8_t* seed);
    int (*encapsulate)(uint8_t* ciphertext, uint8_t* secret, const uint8_t* encapsulation_key,
                       const uint8_t* message);
    int (*decapsulate)(uint8_t* secret, const uint8_t* ciphertext, const uint8_t* decapsulation_key);
};

extern const MlKem ml_kem_768, ml_kem_1024;

std::unique_ptr<KeyExchange> make_ml_kem(const MlKem& parameters);

}  // namespace egw::crypto
