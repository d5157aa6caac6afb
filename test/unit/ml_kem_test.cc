// ML-KEM as we build it, with our own way to SHA-3.
#include "common/ml_kem.hh"

#include "host.hh"
#include "host/text.hh"

namespace egw::test {
namespace {

using crypto::MlKem;

Buffer shake128(Bytes input, size_t size) {
    const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
    Buffer output(size);
    must(EVP_DigestInit_ex2(context.get(), EVP_shake128(), nullptr));
    must(EVP_DigestUpdate(context.get(), input.data(), input.size()));
    must(EVP_DigestFinalXOF(context.get(), output.data(), size));
    return output;
}

// C2SP's accumulated vectors (CCTV, ML-KEM): all inputs come from one SHAKE-128 stream, and all outputs go into
// another. Each round makes a key, encapsulates, and decapsulates a random ciphertext.
std::string accumulate(const MlKem& kem, size_t rounds) {
    const Buffer stream = shake128({}, rounds * (MlKem::seed_size + MlKem::message_size + kem.ciphertext_size));
    Reader inputs(stream);
    Writer<> outputs;
    for (size_t round = 0; round < rounds; ++round) {
        Buffer key(kem.encapsulation_key_size), own(kem.decapsulation_key_size), ciphertext(kem.ciphertext_size);
        Buffer secret(MlKem::secret_size), again = secret, rejection = secret;
        EXPECT_EQ(kem.generate(key.data(), own.data(), inputs.take(MlKem::seed_size).data()), 0);
        EXPECT_EQ(
            kem.encapsulate(ciphertext.data(), secret.data(), key.data(), inputs.take(MlKem::message_size).data()),
            0);
        EXPECT_EQ(kem.decapsulate(again.data(), ciphertext.data(), own.data()), 0);
        EXPECT_EQ(again, secret);
        EXPECT_EQ(kem.decapsulate(rejection.data(), inputs.take(kem.ciphertext_size).data(), own.data()), 0);
        outputs.raw(join(key, ciphertext, secret, rejection));
    }
    return host::to_hex(shake128(outputs.finish(), 32));
}

// The figure is the one in Go's crypto/mlkem tests.
TEST(MlKem, AgreesWithThePublishedVectorsFor768) {
    EXPECT_EQ(accumulate(crypto::ml_kem_768, 100),
              "1114b1b6699ed191734fa339376afa7e285c9e6acf6ff0177d346696ce564415");
}

// Go's crypto/mlkem gives this figure for the same inputs.
TEST(MlKem, AgreesWithAnotherImplementationFor1024) {
    EXPECT_EQ(accumulate(crypto::ml_kem_1024, 100),
              "800018fec3e2723f73f1d657fe239b4d5d8782efaade297e8cd448e54cc2ac00");
}

TEST(MlKem, RefusesAValueOfTheWrongSizeOrWithACoefficientOutOfRange) {
    for (const char* method : {"ML-KEM-768", "ML-KEM-1024", "X25519MLKEM768"}) {
        const auto initiator = crypto::make_key_exchange(method);
        const auto respond = [&](Bytes value) { return crypto::make_key_exchange(method)->respond(value); };
        const Buffer value = initiator->initiate();
        Buffer unreduced = value;
        unreduced[0] = unreduced[1] = 0xff;
        EXPECT_FALSE(respond({}) || respond(Bytes(value).from(1)) || respond(join(value, Buffer(1))) ||
                     respond(unreduced));
        const auto response = present(respond(value));
        EXPECT_EQ(initiator->complete(response.value), response.secret);

        const auto other = crypto::make_key_exchange(method);
        other->initiate();
        EXPECT_FALSE(other->complete(Bytes(response.value).from(1)));
    }
}

TEST(MlKem, TheChannelsSecretDependsOnBothHalves) {
    for (const bool in_curve : {false, true}) {
        const auto initiator = crypto::make_key_exchange("X25519MLKEM768");
        auto response = present(crypto::make_key_exchange("X25519MLKEM768")->respond(initiator->initiate()));
        response.value[in_curve ? response.value.size() - 2 : 0] ^= 1;
        const SecretBytes secret = present(initiator->complete(response.value));
        EXPECT_EQ(same(Bytes(secret).first(32), Bytes(response.secret).first(32)), in_curve);
        EXPECT_EQ(same(Bytes(secret).from(32), Bytes(response.secret).from(32)), !in_curve);
    }
}

}  // namespace
}  // namespace egw::test
