// The link between the router and a process with the preloaded library, which is a stream of frames. The process is
// the enclave, and the link takes the place of its ECalls. No frame has plaintext or a key.
#pragma once

#include "wire/ike/limits.hh"
#include "wire/record.hh"
#include "wire/status.hh"

namespace egw::client {

// On the loopback device of the program's own network namespace.
constexpr uint16_t link_port = 4512;

// A frame is its type, its size and its content. For ESP the size has 16 bits, as in Result, and otherwise 32.
enum class FrameType : uint8_t {
    esp,  // as OutputType's, so that a Result's output is frames

    // From the router, with the message for the ECall of that name.
    start = 16,
    provision,
    channel_message,
    call,

    // From the process.
    reply,    // a Status, and then the ECall's reply if that is ok
    refused,  // how many more packets it has refused, in 32 bits
};

struct Frame {
    FrameType type;
    Bytes content;
};

// Bytes that wait to be sent, or to be taken as frames.
class FrameBuffer {
public:
    static constexpr size_t longest_content = limits::call_size + sizeof(Status);
    static constexpr size_t read_size = 256 << 10;
    static constexpr size_t backlog = 8 << 20;  // past which packets are dropped

    Bytes bytes() const { return Bytes(storage_).slice(start_, end_ - start_); }
    void consume(size_t size) { start_ += size; }

    // For `extend`, after it has been written to. It moves the bytes, and with them the content of frames taken.
    MutableBytes room(size_t size) {
        if (start_ == end_) start_ = end_ = 0;
        if (storage_.size() - end_ < size && start_ != 0) {
            memmove(storage_.data(), bytes().data(), end_ - start_);
            end_ -= std::exchange(start_, 0);
        }
        if (storage_.size() - end_ < size) storage_.resize(2 * (end_ + size));
        return MutableBytes(storage_).slice(end_, size);
    }
    void extend(size_t size) { end_ += size; }

    void add(FrameType type, Bytes content) {
        const size_t lead = lead_size(type);
        const MutableBytes frame = room(lead + content.size());
        frame[0] = static_cast<uint8_t>(type);
        type == FrameType::esp ? frame.set_u16(1, content.size()) : frame.set_u32(1, content.size());
        if (!content.empty()) frame.set(lead, content);
        extend(frame.size());
    }

    // The first frame, if it is whole. Throws Malformed.
    std::optional<Frame> take() {
        const Bytes waiting = bytes();
        if (waiting.empty()) return std::nullopt;
        const auto type = static_cast<FrameType>(waiting[0]);
        expect(type == FrameType::esp || (type >= FrameType::start && type <= FrameType::refused));
        const size_t lead = lead_size(type);
        if (waiting.size() < lead) return std::nullopt;
        const size_t size = type == FrameType::esp ? waiting.u16(1) : waiting.u32(1);
        expect(size <= longest_content);
        if (waiting.size() < lead + size) return std::nullopt;
        consume(lead + size);
        return Frame{type, waiting.slice(lead, size)};
    }

private:
    static size_t lead_size(FrameType type) { return type == FrameType::esp ? 3 : 5; }

    Buffer storage_;
    size_t start_ = 0;
    size_t end_ = 0;
};

}  // namespace egw::client
