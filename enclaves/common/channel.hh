// The two ends of the attested channel (trust rules 2 and 3). wire/channel.hh gives its messages.
#pragma once

#include "common/evidence.hh"

namespace egw::channel {

struct Opened {
    uint64_t number;
    SecretBytes content;
};

// One channel's key. Records go from the caller, and replies from the listener.
class Records {
public:
    Records() = default;
    explicit Records(SecretBytes key) : key_(std::move(key)) {}

    bool keyed() const { return !key_.empty(); }
    Bytes key() const { return key_; }
    Buffer seal(Step step, Bytes content);
    Opened open(Step step, Bytes message) const;

    // Forgets the key for one that follows from it. The host keeps every record, and those to EnclaveESP hold keys.
    void ratchet() { key_ = crypto::hmac("SHA256", key_, {}); }

private:
    SecretBytes key_;
    uint64_t last_sealed_ = 0;
};

// The first caller to prove itself fixes the tenant and the gateway for the enclave's life. Each one that
// does so replaces the channel before it; until then, a hello disturbs nothing.
class Listener {
public:
    // With a passport, which must outlast it, the evidence of both ends is a Voucher.
    Listener(Role own, Role caller, const Passport* passport = nullptr)
        : own_(own), caller_(caller), passport_(passport) {}

    // Fixes them without a caller, or raises the least serial.
    void pin(const Mandate& mandate);

    // A tenant's proof does not do this, since the policy that follows may be refused.
    void raise_least_serial(uint64_t serial) { least_serial_ = std::max(least_serial_, serial); }

    Buffer answer(Bytes message, const std::optional<Report>& addressee = std::nullopt);
    void check_proof(Bytes message);

    // Each opens once, and none before the first. An endpoint must miss none, on a network that loses and
    // repeats: there they open strictly in turn, and one that is out of turn gives nothing.
    std::optional<SecretBytes> open(Bytes record);
    const EnclaveCertificate& certificate() const { return certificate_; }  // of a caller with a Voucher
    uint64_t last_opened() const { return last_opened_; }
    Records& records() { return records_; }

    bool has_tenant() const { return mandate_ != nullptr; }
    const Mandate& mandate() const { return *mandate_; }

private:
    struct Pending {
        Mandate mandate;
        Digest transcript;
        SecretBytes key;
    };

    void check_succession(const Mandate& mandate) const;
    SecretBytes open_ratcheted(Bytes record);

    Role own_;
    Role caller_;
    const Passport* passport_;
    std::unique_ptr<Pending> pending_;
    std::unique_ptr<Mandate> mandate_;
    uint64_t least_serial_ = 0;
    Records records_;
    uint64_t last_opened_ = 0;
    EnclaveCertificate certificate_;
};

// EnclaveIKE's end, a client's, or that of a function which hands its state over.
class Caller {
public:
    Caller(Role own, Role listener) : own_(own), listener_(listener) {}  // on one machine
    Caller(const Passport& passport, std::string endpoint) : passport_(&passport), endpoint_(std::move(endpoint)) {}
    explicit Caller(const Passport& client) : own_(Role::client), listener_(Role::ike), passport_(&client) {}

    Buffer hello(const Mandate& mandate);
    Buffer prove(const Mandate& mandate, Bytes message);

    bool connected() const { return records_.keyed(); }
    const Digest& measurement() const { return measurement_; }  // the listener's
    Buffer seal(Bytes content);
    SecretBytes open(Bytes reply) const { return records_.open(Step::reply, reply).content; }
    SecretBytes open_fresh(Bytes reply);  // and none that is older, from then on

    // Nobody can open what is sealed from now until the next proof.
    void abandon();

private:
    struct Pending {
        crypto::KeyShare share{"X25519"};
        Buffer hello;
    };

    Role own_ = Role::ike;
    Role listener_ = Role::endpoint;
    const Passport* passport_ = nullptr;
    std::string endpoint_;
    std::unique_ptr<Pending> pending_;
    Records records_;
    uint64_t last_opened_ = 0;
    Digest measurement_{};
};

}  // namespace egw::channel
