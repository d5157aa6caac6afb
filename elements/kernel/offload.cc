#include "kernel/offload.hh"

#include <rte_hash_crc.h>

#include <algorithm>

namespace egw::kernel {
namespace {

constexpr size_t tcp_header_size = 20, tcp_sequence = 4, tcp_acknowledgement = 8, tcp_data_offset = 12,
                 tcp_flags = 13, tcp_window = 14;
constexpr size_t tcp_checksum = 16, udp_length = 4, udp_checksum = 6, sctp_checksum = 8;
constexpr uint8_t tcp_fin = 0x01, tcp_psh = 0x08, tcp_ack = 0x10, tcp_cwr = 0x80;
constexpr size_t runs_searched = 8;  // for a packet's flow

// RFC 1071 2: the sum is the same in either byte order, and can be deferred. This loop becomes vector code.
__attribute__((target_clones("avx2", "default"))) uint64_t add_words(const uint8_t* data, size_t words) {
    uint64_t sum = 0;
    for (size_t i = 0; i < words; ++i) {
        uint32_t word = 0;
        memcpy(&word, data + 4 * i, 4);
        sum += word;
    }
    return sum;
}

// As Checksum::add, for a whole packet.
Checksum sum_of(Checksum start, Bytes bytes) {
    const uint64_t words = add_words(bytes.data(), bytes.size() / 4);
    return start.add(__builtin_bswap32(words))
        .add(__builtin_bswap32(words >> 32))
        .add(bytes.last(bytes.size() % 4));
}

size_t checksum_offset(uint8_t protocol) {
    return protocol == protocol::tcp ? tcp_checksum : udp_checksum;
}

// 0 unless the packet is unfragmented TCP or UDP, with the whole of that header.
size_t transport_header_end(const IpHeader& header, Bytes packet) {
    const Bytes rest = packet.from(header.payload_offset);
    if (header.fragment) return 0;
    if (header.protocol == protocol::udp)
        return rest.size() >= udp_header_size ? header.payload_offset + udp_header_size : 0;
    if (header.protocol != protocol::tcp || rest.size() < tcp_header_size) return 0;
    const size_t size = (rest[tcp_data_offset] >> 4) * size_t{4};
    return size >= tcp_header_size && size <= rest.size() ? header.payload_offset + size : 0;
}

void set_size(MutableBytes packet, const IpHeader& header, size_t size) {
    if (header.protocol == protocol::udp)
        packet.set_u16(header.payload_offset + udp_length, size - header.payload_offset);
    if (header.version() == 6) return packet.set_u16(4, size - ipv6_header_size);
    packet.set_u16(2, size);
    packet.set_u16(10, 0);
    packet.set_u16(10, Checksum().add(packet.first(header.payload_offset)).field());
}

// DPDK reads whole words, so the bytes before the first aligned word go in one at a time.
uint32_t crc32c(Bytes bytes) {
    uint32_t crc = ~0U;
    for (; !bytes.empty() && reinterpret_cast<uintptr_t>(bytes.data()) % 8 != 0; bytes = bytes.from(1))
        crc = rte_hash_crc_1byte(bytes[0], crc);
    return ~rte_hash_crc(bytes.data(), bytes.size(), crc);
}

// The field holds the sum of the pseudo-header. Only SCTP has its checksum at offset 8, and that is a CRC32c.
void finish_checksum(MutableBytes covered, size_t offset) {
    if (offset == sctp_checksum) return covered.store<uint32_t>(offset, crc32c(covered));
    const Checksum sum = sum_of({}, covered);
    covered.set_u16(offset, offset == tcp_checksum ? sum.field() : sum.udp_field());
}

bool copy_whole(const VirtioHeader& offload, Bytes frame, const Allocate& allocate) {
    const bool unfinished = (offload.flags & VirtioHeader::needs_checksum) != 0;
    const size_t field_size = offload.checksum_offset == sctp_checksum ? 4 : 2;
    if (frame.empty() ||
        (unfinished && size_t{offload.checksum_start} + offload.checksum_offset + field_size > frame.size()))
        return false;
    const MutableBytes copy = allocate(frame.size());
    if (copy.empty()) return true;
    copy.set(0, frame);
    if (unfinished) finish_checksum(copy.from(offload.checksum_start), offload.checksum_offset);
    return true;
}

bool has_right_checksum(const IpPacket& packet) {
    const Bytes payload = packet.payload();
    const uint16_t field = payload.u16(checksum_offset(packet.protocol));
    // Segmenting writes a sum of zero in one way only, and no datagram is left without its checksum.
    return field != (packet.protocol == protocol::tcp ? 0xffff : 0) &&
           sum_of(pseudo_header_sum(packet.header(), payload.size()), payload).field() == 0;
}

bool same_at(Bytes one, Bytes other, size_t start, size_t end) {
    return same(one.slice(start, end - start), other.slice(start, end - start));
}

// All but the lengths, IPv4's identification and checksum, and TCP's sequence number, flags and checksum.
bool has_same_headers(const IpPacket& first, const IpPacket& packet, size_t header_size) {
    const auto equal = [&](size_t start, size_t end) { return same_at(first.bytes, packet.bytes, start, end); };
    const size_t at = first.payload_offset;
    if (!(first.version == 4 ? equal(0, 2) && equal(6, 10) : equal(0, 4) && equal(6, 8)) || !equal(at, at + 4))
        return false;
    return first.protocol == protocol::udp ||
           (equal(at + tcp_acknowledgement, at + tcp_flags) && equal(at + tcp_window, at + tcp_checksum) &&
            equal(at + tcp_checksum + 2, header_size));
}

}  // namespace

bool segment(const VirtioHeader& offload, Bytes frame, size_t ip_offset, const Allocate& allocate) {
    const uint8_t type = offload.gso_type & ~VirtioHeader::gso_ecn;
    if (type == VirtioHeader::gso_none) return copy_whole(offload, frame, allocate);

    IpHeader header;
    if (ip_offset > frame.size() || !parse_ip_headers(frame.from(ip_offset), header) ||
        header.total_size > frame.size() - ip_offset)
        return false;
    const Bytes packet = frame.slice(ip_offset, header.total_size);
    const size_t header_size = transport_header_end(header, packet);
    const size_t at = header.payload_offset;
    const bool tcp = header.protocol == protocol::tcp;
    const bool elsewhere =
        (offload.flags & VirtioHeader::needs_checksum) != 0 && offload.checksum_start != ip_offset + at;
    if (header_size == 0 || header_size == packet.size() || offload.segment_size == 0 || elsewhere ||
        type != (!tcp                    ? VirtioHeader::gso_udp
                 : header.version() == 4 ? VirtioHeader::gso_tcp4
                                         : VirtioHeader::gso_tcp6)) {
        return false;
    }

    const Bytes payload = packet.from(header_size);
    for (size_t offset = 0, number = 0; offset < payload.size(); offset += offload.segment_size, ++number) {
        const Bytes part = payload.slice(offset, std::min<size_t>(offload.segment_size, payload.size() - offset));
        const MutableBytes copy = allocate(ip_offset + header_size + part.size());
        if (copy.empty()) continue;
        copy.set(0, frame.first(ip_offset + header_size));
        const MutableBytes one = copy.from(ip_offset);
        if (header.version() == 4) one.set_u16(4, packet.u16(4) + number);
        set_size(one, header, one.size());
        if (tcp) {
            one.set_u32(at + tcp_sequence, packet.u32(at + tcp_sequence) + offset);
            if (offset != 0) one[at + tcp_flags] &= ~tcp_cwr;  // RFC 3168 6.1.2
            if (offset + part.size() < payload.size()) one[at + tcp_flags] &= ~(tcp_fin | tcp_psh);
        }
        const size_t field = at + checksum_offset(header.protocol);
        one.set_u16(field, 0);
        const Checksum sum =
            sum_of(pseudo_header_sum(header, one.size() - at).add(one.slice(at, header_size - at)), part);
        one.set_u16(field, tcp ? sum.field() : sum.udp_field());
        one.set(header_size, part);
    }
    return true;
}

// It must have a payload, and no IP options or extension headers.
size_t Coalescer::joinable_header_size(const IpPacket& packet) const {
    const size_t size = transport_header_end(packet.header(), packet.bytes);
    if (size == 0 || size == packet.bytes.size() || packet.payload_offset != ip_header_size(packet.version))
        return 0;
    const Bytes payload = packet.payload();
    if (packet.protocol == protocol::udp) return udp_ && payload.u16(udp_length) == payload.size() ? size : 0;
    return (payload[tcp_flags] & ~tcp_psh) == tcp_ack ? size : 0;
}

// A packet whose ports cannot be read counts as part of every flow between its two addresses.
Coalescer::Run* Coalescer::last_run_of(const IpPacket& packet) {
    const auto ports = [](const IpPacket& one) {
        return !one.fragment && one.payload().size() >= 4 ? one.payload().u32(0) : 0;
    };
    for (size_t i = count_; i != count_ - std::min(count_, runs_searched); --i) {
        const IpPacket& first = runs_[i - 1].first;
        if (first.version == packet.version && first.protocol == packet.protocol &&
            first.source() == packet.source() && first.destination() == packet.destination() &&
            (ports(first) == ports(packet) || ports(first) == 0)) {
            return &runs_[i - 1];
        }
    }
    return nullptr;
}

bool Coalescer::join(Run& run, const IpPacket& packet, size_t header_size) {
    const IpPacket& first = run.first;
    if (header_size == 0 || header_size != run.header_size) return false;
    const Bytes part = packet.bytes.from(header_size);
    const size_t count = run.merged.pieces.size();
    const size_t segment_size = first.bytes.size() - header_size;
    const size_t joined = run.size - header_size;
    const bool tcp = packet.protocol == protocol::tcp;
    if (joined != count * segment_size || part.size() > segment_size || count == most_joined ||
        run.size + part.size() > limits::packet_size || !has_same_headers(first, packet, header_size) ||
        (packet.version == 4 && packet.bytes.u16(4) != static_cast<uint16_t>(first.bytes.u16(4) + count)) ||
        (tcp &&
         (run.last_flags != tcp_ack || packet.payload().u32(tcp_sequence) !=
                                           static_cast<uint32_t>(first.payload().u32(tcp_sequence) + joined)))) {
        return false;
    }
    run.verified = run.verified || has_right_checksum(first);
    if (!run.verified || !has_right_checksum(packet)) return false;
    run.merged.pieces.push_back(part);
    run.size += part.size();
    if (tcp) run.last_flags = packet.payload()[tcp_flags];
    return true;
}

void Coalescer::add(MutableBytes bytes) {
    IpPacket packet;
    size_t header_size = 0;
    if (packet.read(bytes)) {
        header_size = packet.bytes.size() == bytes.size() ? joinable_header_size(packet) : 0;
        if (Run* run = last_run_of(packet); run != nullptr && join(*run, packet, header_size)) return;
    } else {
        packet = {};
    }
    if (count_ == runs_.size()) runs_.emplace_back();
    Run& run = runs_[count_++];
    run.merged.offload = {};
    run.merged.pieces.assign(1, bytes);
    run.first = packet;
    run.header_size = header_size;
    run.size = bytes.size();
    run.verified = false;
    run.last_flags = header_size != 0 && packet.protocol == protocol::tcp ? packet.payload()[tcp_flags] : 0;
}

void Coalescer::write_headers(Run& run) {
    const IpHeader header = run.first.header();
    const MutableBytes transport = run.first.payload();
    const bool tcp = header.protocol == protocol::tcp;
    const size_t field = checksum_offset(header.protocol);
    set_size(run.first.bytes, header, run.size);
    if (tcp) transport[tcp_flags] = run.last_flags;
    transport.set_u16(field, ~pseudo_header_sum(header, run.size - header.payload_offset).field());
    run.merged.offload = {VirtioHeader::needs_checksum,
                          !tcp                    ? VirtioHeader::gso_udp
                          : header.version() == 4 ? VirtioHeader::gso_tcp4
                                                  : VirtioHeader::gso_tcp6,
                          static_cast<uint16_t>(run.header_size),
                          static_cast<uint16_t>(run.first.bytes.size() - run.header_size),
                          static_cast<uint16_t>(header.payload_offset),
                          static_cast<uint16_t>(field)};
}

void Coalescer::finish(const std::function<void(const MergedPacket&)>& emit) {
    for (size_t i = 0; i < count_; ++i) {
        if (runs_[i].merged.pieces.size() > 1) write_headers(runs_[i]);
        emit(runs_[i].merged);
    }
    count_ = 0;
}

}  // namespace egw::kernel
