#include "function/inspection/stream.hh"

#include <algorithm>

namespace egw::function {
namespace {

// Each is at an offset in the stream.
bool agree(int64_t at, Bytes one, int64_t other_at, Bytes other) {
    const int64_t first = std::max(at, other_at);
    const int64_t end = std::min<int64_t>(at + one.size(), other_at + other.size());
    return first >= end || same(one.slice(first - at, end - first), other.slice(first - other_at, end - first));
}

}  // namespace

void Window::append(Bytes piece) {
    if (bytes.size() >= 2 * limits::stream_window) keep_only(limits::stream_window);
    bytes.insert(bytes.end(), piece.begin(), piece.end());
}

void Window::keep_only(size_t newest) {
    forgotten += bytes.size() - newest;
    bytes.erase(bytes.begin(), bytes.end() - newest);
    if (bytes.capacity() > 8 * newest) bytes.shrink_to_fit();
}

void Stream::start_at(uint32_t sequence) {
    *this = Stream();
    started_ = true;
    next_ = sequence;
}

Stream::SegmentKind Stream::fit(uint32_t sequence, Bytes data) const {
    const int64_t offset = offset_of(sequence);
    const int64_t end = offset + data.size();
    const int64_t oldest = -static_cast<int64_t>(window.bytes.size());
    if (offset == -1 && data.size() == 1)
        return SegmentKind::repeat;  // a keep-alive may have any byte (RFC 1122 4.2.3.6)
    if (!agree(offset, data, oldest, window.bytes)) return SegmentKind::conflict;
    bool known = false;
    for (const Segment& segment : held_) {
        const int64_t at = offset_of(segment.sequence);
        if (at >= end) break;
        if (!agree(offset, data, at, segment.data)) return SegmentKind::conflict;
        known |= at <= offset && end <= static_cast<int64_t>(at + segment.data.size());
    }
    if (end <= 0) return offset >= oldest ? SegmentKind::repeat : SegmentKind::stale;
    if (offset <= 0) return SegmentKind::next;
    if (known) return SegmentKind::repeat;
    return held_size_ + data.size() <= limits::held_bytes && held_.size() < limits::held_segments
               ? SegmentKind::early
               : SegmentKind::no_room;
}

Bytes Stream::unread(uint32_t sequence, Bytes data) const {
    return data.from(std::min<size_t>(-offset_of(sequence), data.size()));
}

void Stream::hold(uint32_t sequence, Bytes data) {
    const auto before = [&](const Segment& one) { return offset_of(one.sequence) <= offset_of(sequence); };
    held_.insert(std::partition_point(held_.begin(), held_.end(), before), {sequence, copy_of(data)});
    held_size_ += data.size();
}

std::optional<Buffer> Stream::release() {
    if (held_.empty() || offset_of(held_.front().sequence) > 0) return std::nullopt;
    Buffer fresh = copy_of(unread(held_.front().sequence, held_.front().data));
    held_size_ -= held_.front().data.size();
    held_.erase(held_.begin());
    if (held_.empty()) held_.shrink_to_fit();
    return fresh;
}

bool Stream::skip_to(uint32_t sequence) {
    if (!held_.empty() && offset_of(held_.front().sequence) < offset_of(sequence))
        sequence = held_.front().sequence;
    if (offset_of(sequence) <= 0) return false;
    next_ = sequence;
    window = {{}, 1};  // with no mark, since nobody knows what starts here
    return true;
}

}  // namespace egw::function
