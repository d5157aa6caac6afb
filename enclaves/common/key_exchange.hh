// One interface for Diffie-Hellman and for key encapsulation mechanisms (KEMs), as RFC 9370 2.2 treats them.
//
//              initiate             respond                          complete
//   DH         a public value       a public value, and the secret   the secret
//   KEM        encapsulation key    ciphertext, and the secret       the secret, by decapsulation
//
// So the responder's value may depend on the initiator's, and may have another size.
#pragma once

#include "common/crypto.hh"

namespace egw::crypto {

// An object serves one side of one exchange.
class KeyExchange {
public:
    struct Response {
        Buffer value;
        SecretBytes secret;
    };

    virtual ~KeyExchange() = default;

    // The initiator's value. It is the same each time, so a request can be made again with a cookie.
    virtual Buffer initiate() = 0;

    // Each works once, and gives nothing if the peer's value is not valid for the method.
    virtual std::optional<Response> respond(Bytes initiator_value) = 0;
    virtual std::optional<SecretBytes> complete(Bytes responder_value) = 0;
};

// `method` is "X25519", a curve such as "P-256", a group such as "modp_2048", "ML-KEM-768", "ML-KEM-1024" or
// "X25519MLKEM768". The last does both, and its values and its secret are ML-KEM's followed by X25519's.
std::unique_ptr<KeyExchange> make_key_exchange(const char* method);

}  // namespace egw::crypto
