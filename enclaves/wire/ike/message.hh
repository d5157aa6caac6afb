// IKEv2's header and payload chain (RFC 7296 3). Whatever reads them throws Malformed.
#pragma once

#include "wire/ike/proposal.hh"

namespace egw::ike {

constexpr uint16_t port = 500;
constexpr size_t header_size = 28;
constexpr size_t payload_header_size = 4;
constexpr size_t non_esp_marker_size = 4;  // RFC 3948 2.2

enum class Exchange : uint8_t {
    sa_init = 34,
    auth,
    create_child_sa,
    informational,
    intermediate = 43,  // RFC 9242
    followup_ke = 44,   // RFC 9370
};

enum class PayloadType : uint8_t {
    none = 0,
    sa = 33,
    key_exchange,
    initiator_id,
    responder_id,
    certificate,
    certificate_request,
    auth,
    nonce,
    notify,
    deletion,
    vendor_id,
    initiator_selectors,
    responder_selectors,
    encrypted,
    configuration,
    eap,
    encrypted_fragment = 53,   // RFC 7383
    data_plane_address = 200,  // from the range for private use
};

enum class AuthMethod : uint8_t {
    rsa_sha1 = 1,
    shared_key = 2,
    ecdsa_p256 = 9,  // RFC 4754, as are the next two
    ecdsa_p384 = 10,
    ecdsa_p521 = 11,
    digital_signature = 14,  // RFC 7427
};

enum class NotifyType : uint16_t {
    none = 0,
    unsupported_critical_payload = 1,
    invalid_ike_spi = 4,
    invalid_major_version = 5,
    invalid_syntax = 7,
    invalid_spi = 11,
    no_proposal_chosen = 14,
    invalid_ke_payload = 17,
    authentication_failed = 24,
    single_pair_required = 34,
    no_additional_sas = 35,
    ts_unacceptable = 38,
    temporary_failure = 43,
    child_sa_not_found = 44,
    state_not_found = 47,     // RFC 9370
    initial_contact = 16384,  // the first that is no error
    nat_detection_source = 16388,
    nat_detection_destination = 16389,
    cookie = 16390,
    rekey_sa = 16393,
    mobike_supported = 16396,  // RFC 4555, as are the next two
    update_sa_addresses = 16400,
    cookie2 = 16401,
    auth_lifetime = 16403,  // RFC 4478
    fragmentation_supported = 16430,
    signature_hash_algorithms = 16431,  // RFC 7427
    use_ppk = 16435,                    // RFC 8784, as are the next two
    ppk_identity = 16436,
    no_ppk_auth = 16437,
    intermediate_exchange_supported = 16438,  // RFC 9242
    additional_key_exchange = 16441,          // RFC 9370
};

struct Header {
    static constexpr uint8_t version_2 = 0x20, initiator_flag = 0x08, response_flag = 0x20;

    uint64_t initiator_spi = 0;
    uint64_t responder_spi = 0;
    PayloadType first = PayloadType::none;
    uint8_t version = version_2;
    Exchange exchange{};
    uint8_t flags = 0;
    uint32_t id = 0;
    uint32_t length = 0;

    auto fields() { return std::tie(initiator_spi, responder_spi, first, version, exchange, flags, id, length); }
    unsigned major_version() const { return version >> 4; }
    bool from_initiator() const { return (flags & initiator_flag) != 0; }
    bool response() const { return (flags & response_flag) != 0; }
    uint64_t receiver_spi() const { return from_initiator() ? responder_spi : initiator_spi; }
    bool opens_sa() const {
        return exchange == Exchange::sa_init && !response() && from_initiator() && responder_spi == 0 &&
               initiator_spi != 0 && id == 0;
    }
};

// None unless the header is whole and gives the message's length.
std::optional<Header> read_header(Bytes message);

struct Notify {
    NotifyType type = NotifyType::none;
    Bytes data;
    Protocol protocol = Protocol::none;
    Bytes spi;
};

// A chain that has been read. It points into the message, and ends with an encrypted payload if there is one.
class Payloads {
public:
    Payloads(PayloadType first, Bytes bytes);

    const std::vector<std::pair<PayloadType, Bytes>>& in_order() const { return payloads_; }
    std::vector<Bytes> all(PayloadType type) const;
    std::optional<Bytes> find(PayloadType type) const;
    Bytes need(PayloadType type) const;

    const std::vector<Notify>& notifies() const { return notifies_; }
    const Notify* find(NotifyType type) const;
    const Notify* error() const;

    PayloadType unsupported_critical() const { return unsupported_critical_; }  // RFC 7296 2.5
    PayloadType first_encrypted() const { return first_encrypted_; }

private:
    std::vector<std::pair<PayloadType, Bytes>> payloads_;
    std::vector<Notify> notifies_;
    PayloadType unsupported_critical_ = PayloadType::none;
    PayloadType first_encrypted_ = PayloadType::none;
};

// A chain that is being written.
class PayloadWriter {
public:
    PayloadWriter& add(PayloadType type, Bytes body);
    PayloadWriter& notify(NotifyType type, Bytes data = {}, Protocol protocol = Protocol::none, Bytes spi = {});

    PayloadType first() const { return first_; }
    Bytes bytes() const { return bytes_; }
    Buffer message(Header header) const;  // not encrypted

private:
    PayloadType first_ = PayloadType::none;
    Buffer bytes_;
    size_t last_ = 0;  // where the last payload starts
};

// The answer to a request outside any IKE SA (RFC 7296 1.5, 2.6 and 2.21.1).
Buffer unprotected_answer(Header request, NotifyType type, Bytes data = {});

}  // namespace egw::ike
