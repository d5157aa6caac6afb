// Times the cryptography of one tunnel at a responder, with EnclaveIKE's own functions but outside any enclave, and
// prints the milliseconds as JSON. The suite is AES-256-CBC, SHA-256 and MODP 3072, with a pre-shared key.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "common/key_exchange.hh"
#include "ike/key_wrapper.hh"
#include "ike/keys.hh"

namespace {

using namespace egw;

template <typename Step>
double median_milliseconds(Step step) {
    std::vector<double> times(101);
    for (double& time : times) {
        const auto start = std::chrono::steady_clock::now();
        step();
        time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

nlohmann::ordered_json time_steps() {
    using Type = ike::TransformType;
    const ike::IkeSuite suite({{Type::cipher, 12, 256}, {Type::prf, 5, 0}, ike::hmac_sha256, {Type::group, 15, 0}});
    const Buffer peer_value = crypto::make_key_exchange(suite.group->library)->initiate();
    const Buffer key(32), iv(16), nonces(64), identity(20), sa_init(600), ike_auth(256);
    ike::KeyWrapper key_wrapper;

    nlohmann::ordered_json times;
    times["Diffie-Hellman"] = median_milliseconds([&] {
        require(crypto::make_key_exchange(suite.group->library)->respond(peer_value).has_value(),
                Status::crypto_failed);
    });
    times["Pseudo-random functions"] = median_milliseconds([&] {
        const ike::DerivedKeys keys = derive_keys(suite, suite.prf(nonces, peer_value), nonces, 1, 2);
        for (const SecretBytes* sk_p : {&keys.sk_pi, &keys.sk_pr})  // RFC 7296 2.15, for each side's AUTH
            suite.prf(suite.prf(key, identity), join(sa_init, nonces, suite.prf(*sk_p, identity)));
        suite.prf_plus(keys.sk_d, nonces, 4 * key.size());
    });
    times["Encryption and decryption"] = median_milliseconds([&] {
        crypto::cbc_decrypt(suite.cipher->library, key, iv,
                            crypto::cbc_encrypt(suite.cipher->library, key, iv, ike_auth));
    });
    times["Integrity"] = median_milliseconds([&] {
        for (int message = 0; message < 2; ++message) crypto::hmac(suite.integrity->library, key, ike_auth);
    });
    times["Clear and seal"] = median_milliseconds([&] {
        key_wrapper.wrap(SecretBytes(32));
        for (int ecall = 0; ecall < 2; ++ecall) wipe_stack();
    });
    return times;
}

}  // namespace

int main() {
    try {
        crypto::start();
        std::cout << time_steps() << '\n';
        return 0;
    } catch (...) {
        std::cerr << "a step failed\n";
        return 1;
    }
}
