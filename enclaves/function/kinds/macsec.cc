// A bridge whose ports are plain, or are each a SecY of IEEE 802.1AE-2018 that validates strictly. A frame is
// verified, switched and protected again, and its plaintext stays here.
#include "common/replay_window.hh"
#include "function/gcm.hh"
#include "function/kinds/bridge.hh"

namespace egw::function {
namespace {

// Clause 9: the SecTAG's EtherType, TCI and AN, SL, PN and SCI.
constexpr uint16_t macsec_type = 0x88e5;
constexpr size_t tci_at = 14, short_length_at = 15, number_at = 16, sci_at = 20;
constexpr uint8_t version_bit = 0x80, end_station_bit = 0x40, sci_bit = 0x20, broadcast_bit = 0x10,
                  encrypted_bit = 0x08, changed_bit = 0x04, association_mask = 0x03;
constexpr size_t long_data = 48, least_frame = 60;

struct SaRules {
    uint64_t sci = 0;
    uint8_t tci = 0;  // all of it to transmit; to receive, only the AN
    Bytes key;
    bool extended = false;
    std::array<uint8_t, 12> salt{};  // if extended, with the SSCI already folded in
    uint64_t first_number = 1;
    uint32_t window = 0;

    auto fields() { return std::tie(sci, tci, key, extended, salt, first_number, window); }
};

struct PortRules {
    bool plain = false;
    std::optional<SaRules> transmit;
    std::vector<SaRules> receive;

    auto fields() { return std::tie(plain, transmit, receive); }
};

struct MacsecRules {
    BridgeRules bridge;
    std::vector<PortRules> ports;

    auto fields() { return std::tie(bridge, ports); }
};

class Macsec final : public Function {
public:
    using Function::Function;

    void load(Bytes given) override {
        auto rules = decode<MacsecRules>(given);
        require(rules.ports.size() <= context_.setup.outputs, Status::no_such_output);
        std::vector<Port> ports(rules.ports.size());
        for (size_t i = 0; i < rules.ports.size(); ++i) {
            const PortRules& port = rules.ports[i];
            ports[i].plain = port.plain;
            if (port.transmit) ports[i].transmit = make_sa(*port.transmit, true);
            for (const SaRules& sa : port.receive) ports[i].receive.push_back(make_sa(sa, false));
        }
        bridge_.load(std::move(rules.bridge));
        ports_ = std::move(ports);
    }

    void process(Packet* packets, size_t count) override {
        filter_each(packets, count, [&](Packet& packet) { return relay(packet); });
    }

    void describe(Json& counters) override {
        Json numbers;
        for (size_t i = 0; i < ports_.size(); ++i) {
            if (const auto& transmit = ports_[i].transmit) numbers.number(format("%lu", i), *transmit->last_number);
        }
        bridge_.describe(counters.object("last_packet_numbers", numbers));
    }

private:
    struct Sa {
        SaRules rules;  // without its key
        std::unique_ptr<Gcm> cipher;
        uint64_t* last_number;
        std::unique_ptr<ReplayWindow> window;

        // 14.5 and 14.7.
        Gcm::Nonce nonce(uint64_t number) const {
            Gcm::Nonce nonce{};
            const MutableBytes bytes(nonce);
            const Bytes salt(rules.salt);
            bytes.set_u32(0, rules.extended ? salt.u32(0) : rules.sci >> 32);
            bytes.set_u64(4, rules.extended ? salt.u64(4) ^ number : rules.sci << 32 | number);
            return nonce;
        }
    };

    struct Port {
        bool plain = false;
        std::optional<Sa> transmit;
        std::vector<Sa> receive;
    };

    // Trust rule 5. A key's numbers go on from where they were, under whatever rules it comes again.
    Sa make_sa(const SaRules& rules, bool transmits) {
        expect(rules.first_number != 0 && rules.window < limits::max_window);
        const Digest name = crypto::sha256(transmits ? encode<SecretBytes>(rules.key)
                                                     : encode<SecretBytes>(rules.key, rules.sci, rules.salt));
        require(numbers_.used() < limits::macsec_keys || numbers_.find(name) != nullptr,
                Status::too_many_macsec_keys);
        Sa sa{rules, std::unique_ptr<Gcm>(new Gcm(rules.key)), &numbers_.find_or_put(name, never).value, nullptr};
        sa.rules.key = {};
        if (!transmits) {
            sa.window = std::make_unique<ReplayWindow>(rules.window + 1);
            sa.window->restart_after(std::max(*sa.last_number, rules.first_number - 1));
        }
        return sa;
    }

    // 9.12 and 10.6. Unlike the standard, it also refuses a repeat that lies within the window.
    Reason verify(Port& port, Bytes frame, MutableBytes& plain) {
        if (frame.size() < sci_at + Gcm::tag_size || frame.u16(mac_addresses_size) != macsec_type)
            return Reason::malformed;
        const uint8_t tci = frame[tci_at];
        const bool has_sci = (tci & sci_bit) != 0;
        const bool encrypted = (tci & encrypted_bit) != 0;
        const size_t lead = has_sci ? sci_at + 8 : sci_at;
        const size_t short_length = frame[short_length_at];
        if (frame.size() < lead + Gcm::tag_size) return Reason::malformed;
        const size_t room = frame.size() - lead - Gcm::tag_size;
        const size_t size = short_length != 0 ? short_length : room;
        const bool sized = short_length == 0 ? room >= long_data
                                             : short_length < long_data && size >= 2 &&
                                                   (room == size || (room > size && frame.size() <= least_frame));
        if (!sized || (tci & version_bit) != 0 || (has_sci && (tci & (end_station_bit | broadcast_bit)) != 0) ||
            encrypted != ((tci & changed_bit) != 0))
            return Reason::malformed;

        const bool named = has_sci || (tci & end_station_bit) != 0;
        const uint64_t sci =
            has_sci ? frame.u64(sci_at) : (frame.u64(6) & ~uint64_t{0xffff}) | ((tci & broadcast_bit) == 0);
        const auto sa = std::find_if(port.receive.begin(), port.receive.end(), [&](const Sa& one) {
            return one.rules.tci == (tci & association_mask) && (!named || one.rules.sci == sci);
        });
        if (sa == port.receive.end()) return Reason::unknown_sa;
        const uint64_t number =
            sa->rules.extended ? sa->window->extend(frame.u32(number_at)) : frame.u32(number_at);
        if (!sa->window->is_fresh(number)) return Reason::replay;

        plain = plain.first(mac_addresses_size + size);
        plain.set(0, frame.first(mac_addresses_size));
        const Bytes data = frame.slice(lead, size);
        if (!encrypted) plain.set(mac_addresses_size, data);
        if (!sa->cipher->decrypt(sa->nonce(number), frame.first(encrypted ? lead : lead + size),
                                 encrypted ? data : data.first(0), plain.from(mac_addresses_size),
                                 frame.slice(lead + size, Gcm::tag_size)))
            return Reason::authentication;
        sa->window->accept(number);
        *sa->last_number = std::max(*sa->last_number, number);
        return Reason::ok;
    }

    // 10.5. `frame` is cut to its size.
    static Reason protect(Port& port, Bytes plain, MutableBytes& frame) {
        if (port.plain) {
            (frame = frame.first(plain.size())).set(0, plain);
            return Reason::ok;
        }
        if (!port.transmit) return Reason::no_route;
        Sa& sa = *port.transmit;
        const uint64_t last = std::max(*sa.last_number, sa.rules.first_number - 1);
        if (last >= (sa.rules.extended ? ~uint64_t{0} : ~uint32_t{0})) return Reason::exhausted;
        const uint64_t number = *sa.last_number = last + 1;

        const uint8_t tci = sa.rules.tci;
        const bool encrypted = (tci & encrypted_bit) != 0;
        const size_t lead = (tci & sci_bit) != 0 ? sci_at + 8 : sci_at;
        const Bytes data = plain.from(mac_addresses_size);
        frame = frame.first(lead + data.size() + Gcm::tag_size);
        frame.set(0, plain.first(mac_addresses_size));
        frame.set_u16(mac_addresses_size, macsec_type);
        frame[tci_at] = tci;
        frame[short_length_at] = data.size() < long_data ? data.size() : 0;
        frame.set_u32(number_at, number);
        if ((tci & sci_bit) != 0) frame.set_u64(sci_at, sa.rules.sci);
        if (!encrypted) frame.set(lead, data);
        sa.cipher->encrypt(sa.nonce(number), frame.first(encrypted ? lead : lead + data.size()),
                           encrypted ? data : data.first(0), frame.from(lead), frame.last(Gcm::tag_size));
        return Reason::ok;
    }

    Reason relay(Packet& packet) {
        if (context_.input >= ports_.size()) return Reason::unknown_sa;
        Port& from = ports_[context_.input];
        MutableBytes plain(plain_, sizeof plain_);
        if (from.plain) {
            (plain = plain.first(packet.size)).set(0, packet.bytes);
        } else if (const Reason reason = verify(from, packet.bytes, plain); reason != Reason::ok) {
            return reason;
        }
        if (plain.size() < ethernet_header_size || plain.size() + limits::macsec_growth > limits::packet_size)
            return Reason::malformed;
        if (const Reason reason = bridge_.forward(packet, plain, bridge_.prefetch(plain)); reason != Reason::ok)
            return reason;

        const MutableBytes room(packet.bytes.data(), packet.size + limits::macsec_growth);  // the frame leaves it
        uint8_t& output = packet.verdict.output;
        if (output == flooded && std::min<size_t>(ports_.size(), context_.setup.outputs) <= 2)
            output = context_.input == 0 ? 1 : 0;
        if (output == flooded) return flood(packet, plain, room);
        if (output >= ports_.size()) return Reason::no_route;
        const Reason reason = protect(ports_[output], plain, packet.bytes = room);
        packet.size = packet.changed = packet.bytes.size();
        return reason;
    }

    Reason flood(Packet& packet, Bytes plain, MutableBytes room) {
        packet.verdict.output = copied;
        packet.changed = 0;
        for (size_t output = 0; output < std::min<size_t>(ports_.size(), context_.setup.outputs); ++output) {
            MutableBytes frame = room;
            if (output == context_.input || protect(ports_[output], plain, frame) != Reason::ok) continue;
            const CopyHeader heading{static_cast<uint16_t>(output), static_cast<uint16_t>(frame.size())};
            const auto* bytes = reinterpret_cast<const uint8_t*>(&heading);
            context_.copies.insert(context_.copies.end(), bytes, bytes + sizeof heading);
            context_.copies.insert(context_.copies.end(), frame.begin(), frame.end());
            ++packet.verdict.size;
        }
        return packet.verdict.size != 0 ? Reason::ok : Reason::no_route;
    }

    Bridge bridge_{context_};
    Table<Digest, uint64_t> numbers_{context_, limits::macsec_keys};  // none is ever removed, so none moves
    std::vector<Port> ports_;
    uint8_t plain_[limits::packet_size];
};

}  // namespace

extern const Kind macsec_kind{"macsec", make<Macsec>, limits::packet_size, false, true};

}  // namespace egw::function
