// The two ends of the attested channel (trust rules 2 and 3). wire/channel.hh gives its messages.
#pragma once

#include "common/crypto.hh"

namespace egw::channel {

// Whose enclave this is, and which enclaves it may talk to.
struct Mandate {
    PublicKey tenant{};
    SignedManifest signed_manifest;
    Manifest manifest;
};

// The first caller to prove itself fixes the tenant and the gateway for the enclave's life. Each one that
// does so replaces the channel before it; until then, a hello disturbs nothing.
class Listener {
public:
    Listener(Role own, Role caller) : own_(own), caller_(caller) {}

    // Takes any of the caller's messages. The content of a record goes to `deliver`.
    template <typename Deliver>
    Buffer take(Bytes message, Deliver deliver) {
        Reader reader(message);
        const auto step = reader.get<Step>();
        if (step == Step::hello) return answer(message);
        if (step == Step::proof) {
            check_proof(decode<Bytes>(reader.rest()));
        } else {
            expect(step == Step::record);
            deliver(Bytes(open(reader)));
        }
        return {};
    }

    bool has_tenant() const { return mandate_ != nullptr; }
    const Mandate& mandate() const { return *mandate_; }

private:
    struct Pending {
        Mandate mandate;
        Digest transcript;
        SecretBytes key;
    };

    Buffer answer(Bytes message);
    void check_proof(Bytes proof);
    SecretBytes open(Reader& record);

    Role own_;
    Role caller_;
    std::unique_ptr<Pending> pending_;
    std::unique_ptr<Mandate> mandate_;
    SecretBytes key_;
    uint64_t last_number_ = 0;
};

class Caller {
public:
    Caller(Role own, Role listener) : own_(own), listener_(listener) {}

    Buffer hello(const Mandate& mandate);
    Buffer prove(const Mandate& mandate, Bytes answer);

    bool connected() const { return !key_.empty(); }
    Buffer seal(Bytes content);

private:
    struct Pending {
        crypto::KeyShare share{"X25519"};
        Buffer hello;
    };

    Role own_;
    Role listener_;
    std::unique_ptr<Pending> pending_;
    SecretBytes key_;
    uint64_t last_number_ = 0;
};

}  // namespace egw::channel
