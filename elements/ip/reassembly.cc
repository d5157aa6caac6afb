#include "ip/reassembly.hh"

namespace egw {
namespace {

constexpr size_t ipv6_fragment_header_size = 8;
constexpr size_t piece_overhead = 512;  // more than its bookkeeping takes, so that tiny pieces count too

}  // namespace

bool Reassembly::parse(Bytes fragment, Piece& piece) {
    IpHeader header;
    if (!parse_ip_packet(fragment, header)) return false;
    fragment = fragment.first(header.total_size);
    piece.ecn = header.traffic_class & ecn::mask;
    if (header.version() == 4) {
        piece.key = {header.source, header.destination, header.protocol, fragment.u16(4)};
        piece.header = fragment.first(header.payload_offset);
        piece.data = fragment.from(header.payload_offset);
        piece.offset = size_t{8} * (fragment.u16(6) & 0x1fff);
        piece.last = (fragment.u16(6) & 0x2000) == 0;
        piece.protocol = header.protocol;
    } else {
        const Bytes extension = fragment.slice(ipv6_header_size, ipv6_fragment_header_size);
        piece.header = fragment.first(ipv6_header_size);
        piece.data = fragment.from(ipv6_header_size + ipv6_fragment_header_size);
        piece.offset = extension.u16(2) & 0xfff8;
        piece.last = (extension.u16(2) & 1) == 0;
        piece.protocol = extension[0];
        const bool atomic = piece.offset == 0 && piece.last;  // RFC 8200 4.5: it stands apart from any other
        piece.key = {header.source, header.destination, atomic ? 1 : 0, extension.u32(4)};
    }
    return !piece.data.empty() && (piece.last || piece.data.size() % 8 == 0);
}

// RFC 8200 4.5 gives up a packet whose fragments overlap. So do we for IPv4, as Linux does.
bool Reassembly::fits(const Partial& partial, const Piece& piece) {
    const size_t end = piece.offset + piece.data.size();
    const auto after = partial.pieces.lower_bound(piece.offset);
    if (after != partial.pieces.end() && (after->first < end || piece.last)) return false;
    if (after != partial.pieces.begin() &&
        std::prev(after)->first + std::prev(after)->second.size() > piece.offset) {
        return false;
    }
    // RFC 3168 5.3: a congestion mark may be neither lost nor put on a packet that cannot take one.
    if (piece.ecn == ecn::ce ? partial.not_ect : piece.ecn == ecn::not_ect && partial.congested) return false;
    return (partial.size == 0 || end < partial.size) && partial.pieces.size() < max_pieces;
}

std::vector<uint8_t> Reassembly::add(Bytes fragment, Time now) {
    while (!partials_.empty() && partials_.front().deadline <= now) timed_out_ += remove(partials_.begin());
    Piece piece{};
    if (!parse(fragment, piece)) {
        ++malformed_;
        return {};
    }
    while (memory_ + piece.data.size() + piece_overhead > max_memory) evicted_ += remove(partials_.begin());

    const auto [entry, is_new] = by_key_.try_emplace(piece.key);
    if (is_new) entry->second = partials_.insert(partials_.end(), {piece.key, now + timeout, {}, {}});
    Partial& partial = *entry->second;
    std::vector<uint8_t> data(piece.data.data(), piece.data.data() + piece.data.size());
    if (const auto same = partial.pieces.find(piece.offset); same != partial.pieces.end() && same->second == data) {
        ++duplicate_;
        return {};
    }
    if (!fits(partial, piece)) {
        conflict_ += 1 + remove(entry->second);
        return {};
    }

    memory_ += data.size() + piece_overhead;
    partial.received += data.size();
    partial.congested = partial.congested || piece.ecn == ecn::ce;
    partial.not_ect = partial.not_ect || piece.ecn == ecn::not_ect;
    if (piece.last) partial.size = piece.offset + data.size();
    if (piece.offset == 0) {
        partial.header.assign(piece.header.data(), piece.header.data() + piece.header.size());
        partial.protocol = piece.protocol;
    }
    partial.pieces[piece.offset] = std::move(data);
    if (partial.received != partial.size) return {};

    if (partial.header.size() + partial.size > limits::packet_size) {
        malformed_ += remove(entry->second);
        return {};
    }
    std::vector<uint8_t> whole = join(partial);
    remove(entry->second);
    ++completed_;
    return whole;
}

std::vector<uint8_t> Reassembly::join(const Partial& partial) {
    std::vector<uint8_t> whole = partial.header;
    whole.reserve(whole.size() + partial.size);
    for (const auto& [offset, data] : partial.pieces) whole.insert(whole.end(), data.begin(), data.end());

    const MutableBytes bytes(whole.data(), whole.size());
    if (bytes[0] >> 4 == 4) {
        bytes[1] |= partial.congested ? ecn::ce : 0;
        bytes.set_u16(2, bytes.size());
        bytes.set_u16(6, bytes.u16(6) & 0x4000);  // DF stays
        bytes.set_u16(10, 0);
        bytes.set_u16(10, Checksum().add(bytes.first(partial.header.size())).field());
    } else {
        bytes[1] |= partial.congested ? ecn::ce << 4 : 0;
        bytes.set_u16(4, partial.size);
        bytes[6] = partial.protocol;
    }
    return whole;
}

size_t Reassembly::remove(Partials::iterator partial) {
    const size_t pieces = partial->pieces.size();
    memory_ -= partial->received + pieces * piece_overhead;
    by_key_.erase(partial->key);
    partials_.erase(partial);
    return pieces;
}

DropCounts Reassembly::drops() const {
    return {{"malformed", malformed_},
            {"duplicate", duplicate_},
            {"conflict", conflict_},
            {"timed_out", timed_out_},
            {"evicted", evicted_}};
}

}  // namespace egw
