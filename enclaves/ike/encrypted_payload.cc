#include "ike/encrypted_payload.hh"

#include "wire/ike/limits.hh"
#include "wire/ip.hh"
#include "wire/sa.hh"

namespace egw::ike {
namespace {

constexpr size_t block_size = 16;
constexpr size_t counter_iv_size = 8;
constexpr size_t numbers_size = 4;  // of a fragment

// With the longest headers, IV, padding and ICV.
constexpr size_t most_in_fragment = limits::ike_packet - ipv6_header_size - udp_header_size - non_esp_marker_size -
                                    header_size - payload_header_size - numbers_size - 2 * block_size - 32;

// RFC 5282 4 and 7.1: the salt follows the key, and comes before the IV in the nonce.
Bytes key_of(const MessageKeys& keys) {
    return Bytes(keys.encryption).first(keys.encryption.size() - salt_size);
}

SecretBytes nonce_of(const MessageKeys& keys, Bytes iv) {
    return join<SecretBytes>(Bytes(keys.encryption).last(salt_size), iv);
}

// RFC 4868 2.3.
SecretBytes icv_of(const Algorithm& integrity, const MessageKeys& keys, Bytes covered) {
    SecretBytes mac = crypto::hmac(integrity.library, keys.integrity, covered);
    mac.resize(integrity.size / 2);
    return mac;
}

}  // namespace

std::vector<Buffer> EncryptedPayload::encrypt(const Header& header, const PayloadWriter& writer,
                                              bool may_fragment) {
    Bytes rest = writer.bytes();
    if (!may_fragment || rest.size() <= most_in_fragment) return {encrypt_part(header, writer.first(), {}, rest)};

    std::vector<Buffer> fragments;
    const uint16_t total = (rest.size() + most_in_fragment - 1) / most_in_fragment;
    for (uint16_t number = 1; number <= total; ++number) {
        const Bytes part = rest.first(std::min(rest.size(), most_in_fragment));
        const PayloadType first = number == 1 ? writer.first() : PayloadType::none;
        fragments.push_back(encrypt_part(header, first, encode(number, total), part));
        rest = rest.from(part.size());
    }
    return fragments;
}

Buffer EncryptedPayload::encrypt_part(Header header, PayloadType first, Bytes numbers, Bytes part) {
    const bool combined = suite_.integrity == nullptr;
    const uint8_t padding = combined ? 0 : block_size - 1 - part.size() % block_size;
    const auto padded = join<SecretBytes>(part, Buffer(padding), encode(padding));
    const Buffer iv = combined ? encode(++last_iv_) : crypto::random(block_size);
    const size_t icv_size = combined ? crypto::tag_size : suite_.integrity->size / 2;
    const uint16_t length = payload_header_size + numbers.size() + iv.size() + padded.size() + icv_size;

    header.first = numbers.empty() ? PayloadType::encrypted : PayloadType::encrypted_fragment;
    header.length = header_size + length;
    const Buffer start = join(encode(header, first, uint8_t{0}, length), numbers);
    const char* cipher = suite_.cipher->library;
    if (combined)
        return join(start, iv, crypto::aead_encrypt(cipher, key_of(own_), nonce_of(own_, iv), start, padded));
    const Buffer covered = join(start, iv, crypto::cbc_encrypt(cipher, own_.encryption, iv, padded));
    return join(covered, icv_of(*suite_.integrity, own_, covered));
}

// `body` is the end of the message, from the IV on.
std::optional<SecretBytes> EncryptedPayload::decrypt_body(Bytes message, Bytes body) const {
    const char* cipher = suite_.cipher->library;
    if (suite_.integrity == nullptr) {
        expect(body.size() > counter_iv_size + crypto::tag_size);
        return crypto::aead_decrypt(cipher, key_of(peer_), nonce_of(peer_, body.first(counter_iv_size)),
                                    message.first(message.size() - body.size()), body.from(counter_iv_size));
    }
    const size_t icv_size = suite_.integrity->size / 2;
    expect(body.size() >= 2 * block_size + icv_size && (body.size() - icv_size) % block_size == 0);
    const Bytes covered = message.first(message.size() - icv_size);
    if (!crypto::equal_secrets(icv_of(*suite_.integrity, peer_, covered), body.last(icv_size))) return std::nullopt;
    return crypto::cbc_decrypt(cipher, peer_.encryption, body.first(block_size),
                               body.slice(block_size, body.size() - block_size - icv_size));
}

std::optional<DecryptedMessage> EncryptedPayload::decrypt(const Header& header, Bytes message) const try {
    const Payloads outer(header.first, message.from(header_size));
    const std::optional<Bytes> fragment = outer.find(PayloadType::encrypted_fragment);
    Reader body(fragment ? *fragment : outer.need(PayloadType::encrypted));
    DecryptedMessage plain;
    plain.first = outer.first_encrypted();
    if (fragment) {
        plain.number = body.get<uint16_t>();
        plain.total = body.get<uint16_t>();
        expect(plain.number != 0 && plain.number <= plain.total && plain.total <= limits::ike_fragments);
    }
    std::optional<SecretBytes> padded = decrypt_body(message, body.rest());
    if (!padded || padded->back() >= padded->size()) return std::nullopt;
    plain.bytes = std::move(*padded);
    plain.bytes.resize(plain.bytes.size() - 1 - plain.bytes.back());
    return plain;
} catch (const Malformed&) {
    return std::nullopt;
}

// A peer that cuts its message smaller starts again, with a higher total.
std::optional<DecryptedMessage> Reassembly::add(DecryptedMessage fragment) {
    const uint16_t total = fragments_.empty() ? 0 : fragments_.begin()->second.total;
    if (fragment.total == 1 || fragment.total > total) fragments_.clear();
    if (fragment.total == 1) return fragment;

    size_t size = fragment.bytes.capacity();
    for (const auto& kept : fragments_) size += kept.second.bytes.capacity();
    if (fragment.total < total || size > limits::ike_size) return std::nullopt;
    const uint16_t wanted = fragment.total;
    fragments_.try_emplace(fragment.number, std::move(fragment));
    if (fragments_.size() < wanted) return std::nullopt;

    Writer<SecretBytes> whole;
    const PayloadType first = fragments_.begin()->second.first;
    for (const auto& kept : std::exchange(fragments_, {})) whole.raw(kept.second.bytes);
    return DecryptedMessage{first, 1, 1, whole.finish()};
}

}  // namespace egw::ike
