// The keys of TLS records: from the lines of a key log (RFC 9850), through the key schedules of TLS 1.2 and 1.3.
#pragma once

#include "common/secret.hh"
#include "function/inspection/text.hh"
#include "wire/record.hh"

namespace egw::function::tls {

using Random = std::array<uint8_t, 32>;

// The labels of a key log. Each server's secret follows its client's.
enum class Label : uint8_t { master, early, client_handshake, server_handshake, client_traffic, server_traffic };

// Of one connection, by label; empty until it is logged.
using Secrets = std::array<SecretBytes, 6>;

struct LoggedSecret {
    Label label;
    Random client_random;
    SecretBytes secret;
};

// Nothing for a comment, or for a label that is of no use here. Throws Malformed.
std::optional<LoggedSecret> read_key_log_line(Text line);

// Whether its records can be decrypted here: it has AES-GCM or ChaCha20-Poly1305.
bool is_supported(uint16_t suite);

// The suites of TLS 1.3, for early data, whose suite is not on the wire.
constexpr uint16_t first_suite = 0x1301, last_suite = 0x1303;

// One direction's keys, for one epoch. These throw std::bad_alloc if OpenSSL fails.
class RecordKeys {
public:
    RecordKeys() = default;

    // RFC 5246 6.3.
    RecordKeys(uint16_t suite, Bytes master_secret, const Random& client, const Random& server, bool of_server);

    // RFC 8446 7.3.
    RecordKeys(uint16_t suite, Bytes traffic_secret);

    bool empty() const { return key_.empty(); }
    RecordKeys updated() const;  // RFC 8446 7.2

    // Takes a record with its header, and its number in the epoch.
    std::optional<SecretBytes> decrypt(Bytes record, uint64_t sequence) const;

    auto fields() { return std::tie(suite_, secret_, key_, iv_); }

private:
    uint16_t suite_ = 0;
    SecretBytes secret_;  // in TLS 1.3
    SecretBytes key_;
    SecretBytes iv_;
};

}  // namespace egw::function::tls
