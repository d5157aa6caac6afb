// The Encrypted payload (RFC 7296 3.14, RFC 5282) and its fragments (RFC 7383).
#pragma once

#include <map>

#include "ike/keys.hh"
#include "wire/ike/message.hh"

namespace egw::ike {

// What one authentic message held. A whole one counts as the first of one fragment.
struct DecryptedMessage {
    PayloadType first = PayloadType::none;
    uint16_t number = 1;
    uint16_t total = 1;
    SecretBytes bytes;
};

class EncryptedPayload {
public:
    EncryptedPayload() = default;
    EncryptedPayload(IkeSuite suite, MessageKeys own, MessageKeys peer)
        : suite_(suite), own_(std::move(own)), peer_(std::move(peer)) {}

    const IkeSuite& suite() const { return suite_; }

    // One message, or fragments if it would be long and they are allowed.
    std::vector<Buffer> encrypt(const Header& header, const PayloadWriter& writer, bool may_fragment);

    // None unless the peer made it.
    std::optional<DecryptedMessage> decrypt(const Header& header, Bytes message) const;

private:
    Buffer encrypt_part(Header header, PayloadType first, Bytes numbers, Bytes part);
    std::optional<SecretBytes> decrypt_body(Bytes message, Bytes body) const;

    IkeSuite suite_;
    MessageKeys own_;
    MessageKeys peer_;
    uint64_t last_iv_ = 0;
};

// Collects the fragments of the one message that is expected next (RFC 7383 2.6).
class Reassembly {
public:
    // The whole, once it is.
    std::optional<DecryptedMessage> add(DecryptedMessage fragment);

private:
    std::map<uint16_t, DecryptedMessage> fragments_;
};

}  // namespace egw::ike
