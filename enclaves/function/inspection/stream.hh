// One direction of a TCP connection, put in order.
//
// No packet is kept waiting. One that comes early passes, and a copy is held: its receiver can use it only once the
// gap is filled, and the packet that fills it is judged with all that was held.
#pragma once

#include <optional>
#include <tuple>

#include "function/limits.hh"
#include "wire/bytes.hh"

namespace egw::function {

// The end of a long run of bytes: the newest piece, and limits::stream_window or more before that.
struct Window {
    void append(Bytes piece);
    void keep_only(size_t newest);
    void restart() { mark = end(); }

    uint64_t end() const { return forgotten + bytes.size(); }

    // All since the last restart, if that is still here.
    std::optional<Bytes> since_mark() const {
        return mark >= forgotten ? std::optional(Bytes(bytes).from(mark - forgotten)) : std::nullopt;
    }

    Buffer bytes;
    uint64_t forgotten = 0;
    uint64_t mark = 0;

    auto fields() { return std::tie(bytes, forgotten, mark); }
};

class Stream {
public:
    // What a segment is to the stream.
    enum class SegmentKind : uint8_t {
        next,      // it has the bytes that are due
        early,     //
        repeat,    // of bytes that are still here
        stale,     // of bytes that are not, so nobody can say whether they are the same
        conflict,  // with other bytes in the same place
        no_room,   // it is early, and too much is held
    };

    void start_at(uint32_t sequence);
    SegmentKind fit(uint32_t sequence, Bytes data) const;

    // After `fit`. The first gives the part that is new. The caller advances past what it appends to the window.
    Bytes unread(uint32_t sequence, Bytes data) const;
    void advance(size_t size) { next_ += size; }
    void hold(uint32_t sequence, Bytes data);

    // As `unread`, for the first held segment, if its turn has come.
    std::optional<Buffer> release();

    // Gives up waiting for what lies before this number, or before the first held segment. False if nothing does.
    bool skip_to(uint32_t sequence);

    bool started() const { return started_; }
    bool is_at(uint32_t sequence) const { return started_ && next_ == sequence; }
    bool untouched() const { return window.bytes.empty() && window.forgotten == 0 && held_.empty(); }
    size_t held_size() const { return held_size_; }
    bool holding() const { return !held_.empty(); }
    size_t memory() const { return window.bytes.capacity() + held_size_ + held_.capacity() * sizeof(Segment); }

    Window window;

    auto fields() { return std::tie(window, started_, next_, held_, held_size_); }

private:
    struct Segment {
        uint32_t sequence = 0;
        Buffer data;

        auto fields() { return std::tie(sequence, data); }
    };

    int64_t offset_of(uint32_t sequence) const { return static_cast<int32_t>(sequence - next_); }

    bool started_ = false;
    uint32_t next_ = 0;
    std::vector<Segment> held_;  // by their first numbers; where they overlap, they agree
    uint64_t held_size_ = 0;
};

}  // namespace egw::function
