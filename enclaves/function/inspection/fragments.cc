#include "function/inspection/fragments.hh"

namespace egw::function {

// Nothing is evicted, since the receiver would still have it.
bool Fragments::has_room(bool new_datagram, size_t size) {
    const auto fits = [&] {
        return memory_ + size <= limits::fragment_bytes && (!new_datagram || partial_.used() < limits::datagrams);
    };
    if (!fits() && context_.now >= counted_ + second / 100) {
        counted_ = context_.now;
        partial_.sweep();
        memory_ = 0;
        partial_.for_each([&](const Partial& partial) { memory_ += partial.received; });
    }
    return fits();
}

Reason Fragments::add(const Datagram& datagram, Buffer& whole) {
    const Fragment fragment = datagram.fragment();
    const Bytes data = datagram.ip.bytes.from(fragment.header_size);
    const size_t end = fragment.offset + data.size();
    const bool fresh = partial_.find(fragment.datagram) == nullptr;
    uint32_t& unfinished =
        unfinished_.find_or_put(datagram.ip.source(), context_.now + limits::fragment_time).value;
    if ((fresh && unfinished == limits::datagrams_of_a_source) || !has_room(fresh, data.size()))
        return Reason::no_room;
    unfinished += fresh;
    Partial& partial = partial_.find_or_put(fragment.datagram, context_.now + limits::fragment_time).value;

    const size_t header_size = ip_header_size(datagram.ip.version);
    partial.overlapped |= data.empty() || (fragment.more && data.size() % 8 != 0) ||
                          header_size + end > limits::packet_size ||
                          (partial.size != 0 && (fragment.more ? end >= partial.size : end != partial.size));
    for (const Piece& piece : partial.pieces) {
        const size_t its_end = piece.offset + piece.data.size();
        const bool repeat = piece.offset == fragment.offset && same(piece.data, data) &&
                            fragment.more == (its_end != partial.size) &&
                            (piece.offset != 0 || partial.protocol == fragment.protocol);
        if (repeat && !partial.overlapped) return Reason::ok;
        partial.overlapped |=
            (fragment.offset < its_end && piece.offset < end) || (!fragment.more && its_end > end);
    }
    if (partial.overlapped || partial.pieces.size() == limits::datagram_fragments) {
        partial = {{}, 0, 0, 0, true};
        return Reason::invalid;
    }

    partial.pieces.push_back({fragment.offset, copy_of(data)});
    partial.received += data.size();
    memory_ += data.size();
    if (!fragment.more) partial.size = end;
    if (fragment.offset == 0) partial.protocol = fragment.protocol;
    if (partial.received != partial.size) return Reason::ok;

    const Partial complete = std::exchange(partial, {{}, 0, 0, 0, true});
    unfinished -= unfinished != 0;
    memory_ -= std::min<size_t>(memory_, complete.size);
    whole.resize(header_size + complete.size);
    IpHeader header = datagram.ip.header();
    header.protocol = complete.protocol;
    header.total_size = whole.size();
    write_ip_header(whole, header, fragment.datagram.source_port);
    for (const Piece& piece : complete.pieces) MutableBytes(whole).set(header_size + piece.offset, piece.data);
    return Reason::ok;
}

void Fragments::forget(const FlowKey& datagram) {
    if (const auto* entry = partial_.find(datagram)) partial_.erase(*entry);
}

}  // namespace egw::function
