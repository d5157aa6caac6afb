// Header words are in the CPU's byte order here. The Internet checksum comes out the same in either (RFC 1071 2).
#include "esp/fast_path.hh"

#include "esp/outbound.hh"
#include "esp/tcp_mss.hh"

namespace egw::esp::fast_path {
namespace {

constexpr size_t iv_size = 8, alignment = 4;
constexpr size_t least_size = ipv4_header_size + 16;  // so that nothing depends on what lies after a packet

constexpr uint64_t word(uint64_t in_network_order) {
    return __builtin_bswap64(in_network_order);
}

// An IPv4 header, and the four bytes after it.
struct Header {
    explicit Header(Bytes start)
        : first(start.load<uint64_t>(0)), second(start.load<uint64_t>(8)), third(start.load<uint64_t>(16)) {}

    // Whether it has no options, the right checksum and this size, and is no fragment's.
    bool is_plain(size_t size, uint64_t unset_bits = 0) const {
        uint64_t sum = 0;
        const bool carry = __builtin_add_overflow(first, second, &sum);
        return (first & (word(0xff00ffff00003fff) | unset_bits)) == word((0x45000000 | uint64_t{size}) << 32) &&
               sums_to_zero((sum >> 32) + static_cast<uint32_t>(sum) + carry + static_cast<uint32_t>(third));
    }

    // The protocol, the addresses, and the ports or the SPI.
    bool has_flow_of(const Header& other) const {
        return (((second ^ other.second) & word(0x00ff0000ffffffff)) | (third ^ other.third)) == 0;
    }
    uint8_t protocol() const { return second >> 8; }

    uint64_t first;
    uint64_t second;
    uint64_t third;
};

IpPacket view_of(MutableBytes plain) {
    return {plain, ipv4_header_size, plain[9], 4};
}

bool is_common(const Sa& sa) {
    return sa.keys.gcm.load(std::memory_order_acquire) != nullptr && !sa.hides_plaintext();
}

// Holds the lock of one SA at a time, and counts the packets of a run under it.
class Run {
public:
    Run() = default;
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run() { end(); }

    // False if a group of packets could take the SA to a limit, or make a rekey due.
    bool start(Sa& next) {
        end();
        sa = &next;
        next.lock.lock();
        usage = next.usage;
        const auto spares = [](uint64_t used, uint64_t limit, uint64_t more) {
            return used < limit && limit - used > more;
        };
        return spares(usage.sequence, std::min(next.parameters.sequence_limit(), next.rekey_sequence),
                      limits::batch) &&
               spares(usage.bytes, std::min(next.parameters.byte_limit, next.rekey_bytes),
                      limits::batch * limits::packet_size);
    }

    void count(size_t size) {
        usage.packets += 1;
        usage.bytes += size;
    }

    Sa* sa = nullptr;
    SaUsage usage;

private:
    void end() const {
        if (sa == nullptr) return;
        sa->usage = usage;
        sa->lock.unlock();
    }
};

// What the packets that an SA sends have in common.
class OuterHeaders {
public:
    OuterHeaders() = default;
    explicit OuterHeaders(const Sa& sa)
        : size_(sa.outer_size + esp_header_size + iv_size),
          addresses_(word(sa.parameters.local.high | sa.parameters.remote.high >> 32)),
          ports_(
              word(uint64_t{sa.parameters.local_udp_port} << 48 | uint64_t{sa.parameters.remote_udp_port} << 32)),
          hops_and_protocol_(default_hop_limit | (sa.in_udp() ? protocol::udp : protocol::esp) << 8),
          sum_((addresses_ >> 32) + static_cast<uint32_t>(addresses_) + hops_and_protocol_) {}

    size_t size() const { return size_; }

    // RFC 4301 5.1.2: the traffic class and DF are the inner header's. The IP header covers the UDP header of an SA
    // that has none.
    void write(MutableBytes before, const Header& inner, size_t packet_size, uint16_t identification) const {
        const MutableBytes udp = before.last(udp_header_size + esp_header_size + iv_size);
        udp.store(0, ports_ | word((packet_size - ipv4_header_size) << 16));
        const uint64_t first = (inner.first & word(0x00ff000000000000 | ipv4_dont_fragment)) |
                               word((0x45000000 | uint64_t{packet_size}) << 32 | uint64_t{identification} << 16);
        const MutableBytes ip(before.last(size_).data(), ipv4_header_size);
        ip.store(0, first);
        ip.store<uint32_t>(8, hops_and_protocol_ | Checksum(sum_).add(first >> 32).add(first).field() << 16);
        ip.store(12, addresses_);
    }

private:
    uint8_t size_ = 0;
    uint64_t addresses_ = 0;
    uint64_t ports_ = 0;
    uint32_t hops_and_protocol_ = 0;
    uint64_t sum_ = 0;
};

// The CPU drops some of a long run of prefetches, so each candidate is asked for again just before its use.
void prefetch_candidate_ahead(const Packet* packets, size_t current, size_t count) {
    const size_t ahead = current + 6;
    if (ahead < count && packets[ahead].sa != nullptr) packets[ahead].sa->prefetch();
}

// A SYN may have its MSS lowered.
bool may_be_syn(const Header& header, Bytes start) {
    return header.protocol() == protocol::tcp && (start[ipv4_header_size + tcp_flags_offset] & tcp_syn) != 0;
}

// The size of the trailer, if the text ends in an IPv4 packet's, with under four bytes of padding. Otherwise 0.
size_t trailer_size(uint64_t ending) {
    const size_t padding = ending >> 8 & (alignment - 1);
    const uint64_t expected = uint64_t{0x010203} >> 8 * (3 - padding) << 16 | padding << 8 | protocol::ipv4;
    return (ending ^ expected) << 8 * (6 - padding) == 0 ? padding + esp_trailer_size : 0;
}

}  // namespace

STEP size_t encapsulate(Packet* packets, const Input* inputs, size_t count, const SaDatabase& database,
                        uint32_t interface_id) {
    Header flow(packets->copy.start());
    flow.third = ~flow.third;
    Run run;
    OuterHeaders outer;
    AeadTemplate aead;
    size_t mtu = 0;
    for (size_t i = 0; i < count; ++i) {
        Packet& packet = packets[i];
        if (unlikely(packet.sa != nullptr)) prefetch_candidate_ahead(packets, i, count);
        const PacketCopy copy = packet.copy;
        const Header inner(copy.start());
        if (unlikely(copy.size() < least_size || !inner.is_plain(copy.size()) || may_be_syn(inner, copy.start())))
            return i;
        if (unlikely(!inner.has_flow_of(flow))) {
            if (is_icmp(inner.protocol())) return i;  // selectors see an error by what it quotes
            Sa* sa = outbound::choose_sa(view_of(copy.bytes()), packet.sa, database, interface_id);
            if (sa == nullptr) return i;
            if (sa != run.sa) {
                const SaParameters& given = sa->parameters;
                if (!is_common(*sa) || given.local.version != 4 || given.dscp != copy_dscp ||
                    given.dont_fragment != DontFragment::copy || !run.start(*sa))
                    return i;
                outer = OuterHeaders(*sa);
                aead = AeadTemplate(sa->keys, given.spi);
                mtu = sa->path_mtu.load(std::memory_order_relaxed);
            }
            flow = inner;
        }
        const size_t padding = (-esp_trailer_size - copy.size()) % alignment;
        const size_t text_size = copy.size() + padding + esp_trailer_size;
        const size_t size = outer.size() + text_size + gcm_icv_size;
        if (unlikely(size > mtu || size > inputs[i].buffer.capacity())) return i;

        run.count(copy.size());
        const uint64_t sequence = ++run.usage.sequence;
        const uint64_t iv = run.sa->keys.iv_base + sequence;
        outer.write(copy.before(), inner, size, iv);
        const MutableBytes esp = copy.before().last(esp_header_size + iv_size);
        esp.store(0, aead.spi);
        esp.set_u32(4, sequence);
        esp.set_u64(esp_header_size, iv);
        outbound::write_trailer(copy.after(), padding, 4);
        aead.fill(packet.aead, word(iv), sequence);
        packet.sa = run.sa;
        packet.text = {copy.bytes().data(), text_size};
        packet.result = {copy.bytes().data() - outer.size(), size};
        packet.mtu = mtu;
    }
    return count;
}

STEP size_t prepare_decryption(Packet* packets, size_t count, const SaDatabase& database) {
    constexpr uint64_t congestion_marks = word(uint64_t{ecn::ect1} << 48);  // this bit is in CE too
    Header flow(packets->copy.start());
    flow.third = ~flow.third;
    Sa* sa = nullptr;
    AeadTemplate aead;
    for (size_t i = 0; i < count; ++i) {
        Packet& packet = packets[i];
        if (unlikely(packet.sa != nullptr)) prefetch_candidate_ahead(packets, i, count);
        const PacketCopy copy = packet.copy;
        const Header outer(copy.start());
        const bool in_udp = outer.protocol() == protocol::udp;
        const size_t text_offset = ipv4_header_size + (in_udp ? udp_header_size : 0) + esp_header_size + iv_size;
        if (unlikely(copy.size() < text_offset + least_size + esp_trailer_size + gcm_icv_size ||
                     !outer.is_plain(copy.size(), congestion_marks) ||
                     (in_udp && copy.start().u16(ipv4_header_size + 4) != copy.size() - ipv4_header_size)))
            return i;
        const Bytes esp = copy.start().slice(text_offset - esp_header_size - iv_size, esp_header_size + iv_size);
        if (unlikely(!outer.has_flow_of(flow) || esp.load<uint32_t>(0) != aead.spi)) {
            sa = packet.sa != nullptr ? packet.sa : database.find_inbound(esp.u32(0));
            if (sa == nullptr || !is_common(*sa)) return i;
            const Bytes udp = copy.start().from(ipv4_header_size);
            const bool from_the_peer = udp.u16(0) == sa->parameters.remote_udp_port &&
                                       view_of(copy.bytes()).source() == sa->parameters.remote;
            if (in_udp ? udp.u16(2) != nat_traversal_port || !from_the_peer : outer.protocol() != protocol::esp)
                return i;
            aead = AeadTemplate(sa->keys, sa->parameters.spi);
            flow = outer;
        }
        const uint64_t sequence = sa->keys.esn ? sa->window.extend(esp.u32(4)) : esp.u32(4);
        if (unlikely(!sa->window.is_fresh(sequence))) return i;
        aead.fill(packet.aead, esp.load<uint64_t>(esp_header_size), sequence);
        packet.sa = sa;
        packet.text = {copy.bytes().data() + text_offset, copy.size() - text_offset - gcm_icv_size};
        packet.sequence = sequence;
    }
    return count;
}

STEP size_t decapsulate(Packet* packets, size_t count, const SaDatabase& database) {
    Header flow(packets->copy.start());
    Run run;
    for (size_t i = 0; i < count; ++i) {
        Packet& packet = packets[i];
        const Bytes ending = packet.copy.ending().last(8 + gcm_icv_size);
        if (unlikely(!equal_in_constant_time(ending.from(8), {packet.computed_icv, gcm_icv_size}))) return i;
        const size_t trailer = trailer_size(ending.u64(0));
        const MutableBytes bytes(packet.text.data(), packet.text.size() - trailer);
        const Bytes start(bytes.data(), least_size + esp_trailer_size + gcm_icv_size);
        const Header inner(start);
        if (unlikely(trailer == 0 || bytes.size() < least_size || !inner.is_plain(bytes.size()) ||
                     may_be_syn(inner, start)))
            return i;
        Sa& sa = *packet.sa;
        if (unlikely(&sa != run.sa || !inner.has_flow_of(flow))) {
            if (is_icmp(inner.protocol()) || !database.admits(sa, view_of(bytes))) return i;
            if (&sa != run.sa && !run.start(sa)) return i;
            flow = inner;
        }
        const uint64_t sequence = packet.sequence;
        if (unlikely(sequence >= sa.rekey_sequence || !sa.window.accept(sequence))) return i;
        run.usage.sequence = std::max(run.usage.sequence, sequence);
        run.count(bytes.size());
        packet.result = bytes;
    }
    return count;
}

// Each loop is short, since only a short loop has many cache misses under way at once.
STEP void prefetch_outbound_sas(Packet* packets, size_t count, const SaDatabase& database) {
    const auto flow_in = [](const Packet& packet) {
        static constexpr uint8_t nothing[least_size] = {};
        const Bytes start(packet.copy.size() < least_size ? nothing : packet.copy.start().data(), least_size);
        return flow_of(IpView<const uint8_t>{start, ipv4_header_size, start[9], 4});
    };
    for (size_t i = 0; i < count; ++i) database.by_selector().prefetch(flow_in(packets[i]));
    for (size_t i = 0; i < count; ++i) packets[i].sa = database.by_selector().candidate(flow_in(packets[i]));
    for (size_t i = 0; i < count; ++i) {
        if (packets[i].sa != nullptr) packets[i].sa->prefetch();
    }
}

STEP void prefetch_inbound_sas(Packet* packets, size_t count, const SaDatabase& database) {
    const auto spi_in = [](const Packet& packet) {
        const Bytes start = packet.copy.start();
        if (packet.copy.size() < least_size) return uint32_t{0};
        return start.u32(ipv4_header_size + (start[9] == protocol::udp ? udp_header_size : 0));
    };
    for (size_t i = 0; i < count; ++i) database.prefetch_inbound(spi_in(packets[i]));
    for (size_t i = 0; i < count; ++i) packets[i].sa = database.find_inbound(spi_in(packets[i]));
    for (size_t i = 0; i < count; ++i) {
        if (packets[i].sa != nullptr) packets[i].sa->prefetch();
    }
}

}  // namespace egw::esp::fast_path
