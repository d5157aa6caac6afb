// The attested channel, policies and sealed state. Anyone can be a fresh enclave's tenant, and name an enclave of
// their own as its peer, so what is inside an authentic record is hostile too.
#include "linked.hh"
#include "target.hh"
#include "world.hh"

namespace egw::fuzz {
namespace {

enum class Meddling : uint8_t { replace, patch, replace_content, patch_content };

// Returns one of the last keys that were used, and the content, if that key opens it.
std::optional<std::pair<Buffer, Buffer>> open_with_recent_key(Bytes nonce, Bytes encrypted) {
    if (encrypted.size() < crypto::tag_size) return std::nullopt;
    for (const Buffer& key : std::deque(recent_keys())) {
        if (key.size() != 32) continue;
        if (const auto content = crypto::aead_decrypt("AES-256-GCM", key, nonce, {}, encrypted))
            return std::pair(key, copy_of(*content));
    }
    return std::nullopt;
}

// A message that ends in a record or a reply. EnclaveIKE's records have an inner key too.
struct Unsealed {
    static std::optional<Unsealed> of(Bytes message) {
        const size_t start =
            number_at(message, 0) == static_cast<uint8_t>(MessageType::proof) ? 5 + number_at(message, 1, 4) : 0;
        const Bytes record = after(message, start);
        if (record.size() < 9 + crypto::tag_size) return std::nullopt;
        const Buffer nonce = join(encode(uint32_t{message_type(record) == MessageType::reply}), record.slice(1, 8));
        const auto outer = open_with_recent_key(nonce, record.from(9));
        if (!outer) return std::nullopt;
        const auto [inner_key, content] =
            open_with_recent_key(Buffer(12), outer->second).value_or(std::pair(Buffer(), outer->second));
        return Unsealed{copy_of(message.first(start + 9)), outer->first, inner_key, nonce, content};
    }

    Buffer with(Bytes other) const {
        const Buffer inner = inner_key.empty()
                                 ? copy_of(other)
                                 : crypto::aead_encrypt("AES-256-GCM", inner_key, Buffer(12), {}, other);
        return join(head, crypto::aead_encrypt("AES-256-GCM", key, nonce, {}, inner));
    }

    Buffer head, key, inner_key, nonce, content;
};

Buffer meddled(Buffer message, const Record& record) {
    const auto how = static_cast<Meddling>(record.tag >> 6);
    if (how == Meddling::replace) return record.data;
    const std::optional<Unsealed> open = how == Meddling::patch ? std::nullopt : Unsealed::of(message);
    if (!open) return patched(std::move(message), record.data);
    return open->with(how == Meddling::replace_content ? record.data : patched(open->content, record.data));
}

template <typename Work>
void despite_refusal(Work work) try {
    work();
} catch (const host::Refusal&) {
}

constexpr uint8_t scenes = 5;

// Only its own messages are meddled with, and not those that lead up to it.
void play(uint8_t scene, const Meddler& meddler) {
    static const Buffer provisions = usual_provisions();
    World world;
    if (scene > 1) world.provision(provisions);
    if (scene > 1) world.pair();
    if (scene == 3) world.link_endpoint();
    world.meddle = meddler;
    despite_refusal([&] {
        if (scene == 0) world.provision(provisions), world.pair();
        if (scene == 1) world.provision_and_upgrade_function();
        if (scene == 2) world.link_endpoint();
        if (scene == 3) world.activate_chain();
        if (scene == 4) world.admit_client();
    });
    world.send_packets();
}

// The first tag chooses the scene. In each later one, the low six bits say which message, and the top two how.
void run_channel(const Records& input) {
    if (input.empty()) return;
    uint8_t number = 0;
    play(input[0].tag % scenes, [&](Buffer message) {
        for (const Record& record : std::span(input).subspan(1)) {
            if (record.tag % 64 == number) message = meddled(std::move(message), record);
        }
        ++number;
        return message;
    });
}

std::vector<Records> channel_seeds() {
    std::vector<Records> seeds;
    for (uint8_t scene = 0; scene < scenes; ++scene) {
        uint8_t number = 0;
        play(scene, [&](Buffer message) {
            const auto add = [&](Meddling how, const Buffer& data) {
                seeds.push_back(
                    {{scene, {}}, {static_cast<uint8_t>(static_cast<uint8_t>(how) << 6 | number), data}});
            };
            add(Meddling::replace, message);
            add(Meddling::patch, {0, 1, 1});
            if (const std::optional<Unsealed> open = Unsealed::of(message)) {
                add(Meddling::replace_content, open->content);
                add(Meddling::patch_content, {0, 1, 1});
            }
            ++number;
            return message;
        });
    }
    return seeds;
}

// Each record is a newer policy, and its tag's low bits are its format less 2. One that is taken is put to use.
void run_policy(const Records& input) {
    World world;
    for (const auto& [tag, provisions] : std::span(input).first(std::min<size_t>(input.size(), 3))) {
        if (number_at(provisions, 0, 4) + 4 > provisions.size()) continue;
        despite_refusal([&, tag = tag, &provisions = provisions] {
            world.provision(provisions, 2 + tag % 4);
            world.pair();
            for (const auto use : {&World::start_tunnels, &World::link_endpoint, &World::activate_chain})
                despite_refusal([&] { (world.*use)(); });
            if (tag >= 128) world.admit_client();
        });
    }
    world.send_packets();
}

// On `soft`, as for a host with an enclave of its own, the sealing key is known.
void run_sealed(const Records& input) {
    static const Buffer genuine = World().provision(usual_provisions());
    host::IkeEnclave ike(test::options());
    for (const auto& [tag, data] : input) {
        Reader reader(Bytes(genuine).from(1));
        auto state = decode<SealedState>(reader.get<Bytes>());
        Buffer key(16);
        check(platform::derive_sealing_key(state.salt, key), "a key");
        const Buffer kept =
            copy_of(test::present(crypto::aead_decrypt("AES-128-GCM", key, Buffer(12), {}, state.box)));
        state.box = crypto::aead_encrypt("AES-128-GCM", key, Buffer(12), {}, patched(kept, data));
        const Buffer messages[] = {data, patched(genuine, data),
                                   join(encode(MessageType::restore, encode(state)), reader.rest())};
        despite_refusal([&, tag = tag] {
            ike.provision(messages[tag % 3]);
            ike.hello();
        });
    }
}

const bool channel_added =
    add_target("channel", {run_channel, nullptr, channel_seeds}) &&
    add_target("policy", {run_policy, nullptr,
                          [] {
                              return std::vector<Records>{{{130, usual_provisions()}, {2, usual_provisions()}}};
                          }}) &&
    add_target("sealed", {run_sealed, nullptr, [] {
                              return std::vector<Records>{{{0, World().provision(usual_provisions())}},
                                                          {{1, {0, 0, 9}}},
                                                          {{2, {0, 32, 0}}}};
                          }});

}  // namespace
}  // namespace egw::fuzz
