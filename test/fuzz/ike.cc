// IKE, in EnclaveIKE and the agent. Two ends talk, and the input is the network between them; after authentication
// it also has their keys. The first record's tag chooses the ends. Each later tag is an IkeStep, and 16 for end 2.
#include <openssl/x509v3.h>

#include "../unit/ike/network.hh"
#include "host/text.hh"
#include "ike/exchanges.hh"
#include "linked.hh"
#include "target.hh"

namespace egw::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr size_t variants = 8;

enum class IkeStep {
    deliver,
    lose,
    repeat,
    wait,
    rekey_child,
    rekey_ike,
    raw,          // a datagram
    raw_for_sa,   // the same, with the last one's SPIs, and its length put right
    raw_patch,    // of the next one
    forge,        // exchange, flags, first payload, fragment's number and total, and then the plaintext
    forge_patch,  // of the next encrypted one's plaintext
    count
};

// Both ends sign with one key, each under a certificate of its own name.
Buffer certificate_for(const ike::Identity& identity, EVP_PKEY* key) {
    const ike::Certificate made(X509_new());
    const std::string name(identity.data.begin(), identity.data.end());
    X509_set_version(made.get(), X509_VERSION_3);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(made.get()), "CN", MBSTRING_ASC, identity.data.data(),
                               identity.data.size(), -1, 0);
    X509_set_issuer_name(made.get(), X509_get_subject_name(made.get()));
    ASN1_TIME_set(X509_getm_notBefore(made.get()), 0);
    ASN1_TIME_set(X509_getm_notAfter(made.get()), 2'000'000'000);
    const Owned<X509_EXTENSION, X509_EXTENSION_free> alternative(
        X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, ("DNS:" + name).c_str()));
    X509_add_ext(made.get(), alternative.get(), -1);
    X509_set_pubkey(made.get(), key);
    X509_sign(made.get(), key, nullptr);
    Buffer der(i2d_X509(made.get(), nullptr));
    uint8_t* next = der.data();
    i2d_X509(made.get(), &next);
    return der;
}

void give_certificates(test::End& end) {
    const Buffer seed(32, 7);
    const crypto::Key key(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()));
    end.tenant.private_key = join(host::parse_hex("302e020100300506032b657004220420"), seed);  // RFC 8410 10.3
    end.tenant.chain = {certificate_for(end.plan.rules.local_id, key.get())};
    end.plan.authorities = {{certificate_for(end.plan.rules.remote_id, key.get())}};
    end.plan.rules.authorities = 0;
    ++end.tenant.manifest.serial;
    end.lose_agent();
}

// The first two are what harness/ike.py expects: end 1 answers, or calls.
test::Plan plan_for(int number, size_t variant) {
    test::Plan plan(number);
    if (variant % 2 == 0) plan.start(number == 2 ? agent::Start::always : agent::Start::respond);
    if (variant < 2) {
        plan.rules.local_id = {1, {198, 51, 100, static_cast<uint8_t>(number == 1 ? 1 : 7)}};
        plan.rules.remote_id = {1, {198, 51, 100, static_cast<uint8_t>(number == 1 ? 7 : 1)}};
    } else if (variant == 4) {
        plan.ike(number == 1 ? "aes128-sha256-prfsha256-ecp256-x25519" : "aes128-sha256-prfsha256-x25519");
        plan.esp("aes256-sha384-x25519-esn, chacha20poly1305-noesn").start(agent::Start::always);
        const char* sides[] = {"10.1.0.0/24 10.1.1.0/24[tcp/80] fd01::/16", "10.2.0.0/16 fd02::/16"};
        plan.subnets(sides[number - 1], sides[2 - number]);
        plan.settings.esp_lifetime = 5s;
    } else if (variant == 5 && number == 1) {
        plan.protect(Action::forward);
    } else if (variant >= 6) {
        plan.ike("aes256gcm16-prfsha256-x25519-ke1_ecp256-ke2_mlkem768-ke2_none");
        plan.esp("aes256gcm16-x25519-ke1_ecp256-ke3_mlkem1024-noesn");
        plan.ppk = "a post-quantum key that both ends know";
    }
    return plan;
}

test::Network& network_for(size_t variant) {
    static std::map<size_t, test::Network> networks;
    if (networks.contains(variant)) return networks.at(variant);
    test::Network& made = networks.try_emplace(variant, plan_for(1, variant), plan_for(2, variant)).first->second;
    for (test::End* end : {&made.one, &made.two}) {
        if (variant / 2 == 1) give_certificates(*end);
        end->logs_messages = variant % 2 == 1;
    }
    return made;
}

void arrive(test::Network& network, test::End& at, Buffer message) {
    const Path path{at.plan.address, network.other(at).plan.address, ike::port, ike::port};
    network.take(at, at.agent->receive(network.now(), {path, std::move(message)}));
}

// Delivers all that comes before it.
std::optional<Buffer> intercept_encrypted(test::Network& network, const test::End& victim) {
    for (int left = 20; left != 0 && !network.flying.empty(); --left) {
        const test::InFlight next = network.flying.front();
        const std::optional<ike::Header> header = ike::read_header(next.datagram.message);
        if (next.to == &victim && header && header->first == ike::PayloadType::encrypted) {
            network.lose();
            return next.datagram.message;
        }
        network.deliver();
    }
    return std::nullopt;
}

// AUTH cannot be guessed, so one of the right size is taken for the right one.
void copy_auth(const ike::DecryptedMessage& genuine, ike::PayloadType first, Buffer& forged) try {
    const Bytes right = ike::Payloads(genuine.first, genuine.bytes).need(ike::PayloadType::auth);
    const Bytes given = ike::Payloads(first, forged).need(ike::PayloadType::auth);
    if (given.size() == right.size()) MutableBytes(forged).set(given.data() - forged.data(), right);
} catch (const Malformed&) {
}

void forge(test::Network& network, test::End& victim, Bytes data, bool as_patch) {
    const std::optional<Buffer> genuine = intercept_encrypted(network, victim);
    ike::Header header = genuine ? Reader(*genuine).get<ike::Header>() : ike::Header();
    const ike::IkeSa* sa = nullptr;
    for (const auto& [spi, one] : state_of(victim.ike->enclave()).sas) {
        const bool wanted =
            genuine ? spi == header.receiver_spi() : sa == nullptr || sa->phase > ike::IkeSa::Phase::established;
        if (wanted && one.encrypted_payload.suite().cipher != nullptr) sa = &one;
    }
    if (sa == nullptr) return;
    const ike::DecryptedMessage plain = (genuine ? sa->encrypted_payload.decrypt(header, *genuine) : std::nullopt)
                                            .value_or(ike::DecryptedMessage());
    ike::EncryptedPayload peers(sa->encrypted_payload.suite(), sa->encrypted_payload.peer_,
                                sa->encrypted_payload.own_);
    if (as_patch)
        return arrive(network, victim,
                      peers.encrypt_part(header, plain.first, {}, patched(copy_of(plain.bytes), data)));

    const bool response = (number_at(data, 1) & ike::Header::response_flag) != 0;
    header =
        ike::header_for(*sa, static_cast<ike::Exchange>(number_at(data, 0)),
                        (response ? sa->own_requests - 1 : sa->peer_requests) - (number_at(data, 1) & 1), response);
    header.flags ^= ike::Header::initiator_flag;
    const auto first = static_cast<ike::PayloadType>(number_at(data, 2));
    const auto numbers = static_cast<uint32_t>(number_at(data, 3, 4));
    Buffer body = copy_of(after(data, 7));
    copy_auth(plain, first, body);
    arrive(network, victim, peers.encrypt_part(header, first, numbers != 0 ? encode(numbers) : Buffer(), body));
}

void take_step(test::Network& network, IkeStep step, test::End& end, const Buffer& data) {
    const size_t choice = number_at(data, 0);
    if (step == IkeStep::wait) network.tick(network.clock + 1s * (1 + choice));
    if (step == IkeStep::raw) arrive(network, end, data);
    if (step >= IkeStep::forge) forge(network, end, data, step == IkeStep::forge_patch);
    if (step == IkeStep::rekey_child || step == IkeStep::rekey_ike) {
        if (!end.tunnel().up()) network.deliver_all();
        if (end.tunnel().up()) network.rekey(end, step == IkeStep::rekey_ike);
    }
    if (network.history.empty()) return;
    if (step == IkeStep::repeat) network.flying.push_back(network.history[choice % network.history.size()]);
    if (step == IkeStep::raw_for_sa && data.size() >= ike::header_size) {
        Buffer message = data;
        const Bytes last = network.history.back().datagram.message;
        MutableBytes(message).set(0, last.first(last.u64(8) != 0 ? 16 : 8));
        MutableBytes(message).set_u32(24, message.size());
        arrive(network, end, message);
    }
    if (network.flying.empty()) return;
    if (step == IkeStep::raw_patch)
        network.flying[0].datagram.message = patched(network.flying[0].datagram.message, data);
    if (step == IkeStep::deliver || step == IkeStep::raw_patch)
        network.deliver(step == IkeStep::deliver ? choice % network.flying.size() : 0);
    if (step == IkeStep::lose) network.lose(choice % network.flying.size());
}

template <bool with_keys>
void run_ike(const Records& input) {
    if (input.empty() || input.size() > 60) return;
    test::Network& network = network_for(input[0].tag % variants);
    network.one.mistrusts_peer = network.two.mistrusts_peer = with_keys;
    network.begin();
    for (const auto& [tag, data] : std::span(input).subspan(1)) {
        const auto step =
            static_cast<IkeStep>(tag % 16 % static_cast<int>(with_keys ? IkeStep::count : IkeStep::forge));
        take_step(network, step, (tag & 16) != 0 ? network.two : network.one, data);
    }
    if (!with_keys) {
        const auto carries = [&] { return network.one.vms.empty() ? network.carries() : network.reaches("vm1"); };
        for (int waits = 0; waits < 20 && !carries(); ++waits) network.run_for(5s);
        check(carries(), "a stranger cannot keep the tunnel down once it has gone quiet");
    }
    network.deliver_all();
    for (const test::End* end : {&network.one, &network.two}) {
        check(std::ranges::all_of(end->log, [](char letter) { return letter == '\n' || isprint(letter) != 0; }),
              "the log is plain text");
    }
    network.renew(0);
    for (const test::End* end : {&network.one, &network.two})
        check(state_of(end->ike->enclave()).sas.empty(), "no IKE SA outlasts its agent");
}

// Each exchange in turn, with one message left to be patched.
template <IkeStep patch>
std::vector<Records> ike_seeds() {
    std::vector<Records> seeds;
    for (uint8_t variant = 0; variant < variants; ++variant) {
        for (const IkeStep first : {IkeStep::deliver, IkeStep::rekey_child, IkeStep::rekey_ike}) {
            for (const uint8_t side : {0, 16}) {
                const Record meddling{static_cast<uint8_t>(static_cast<uint8_t>(patch) | side), {0, 1, 0}};
                seeds.push_back({{variant, {}}, {static_cast<uint8_t>(first), {}}, meddling, {}, meddling});
                if (variant >= 6)
                    seeds.push_back({{variant, {}}, {static_cast<uint8_t>(first), {}}, {}, {}, meddling});
            }
        }
    }
    return seeds;
}

const bool ike_added = add_target("ike_before", {run_ike<false>, nullptr, ike_seeds<IkeStep::raw_patch>}) &&
                       add_target("ike_after", {run_ike<true>, nullptr, ike_seeds<IkeStep::forge_patch>});

}  // namespace
}  // namespace egw::fuzz
