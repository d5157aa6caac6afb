// The frames between the router and a process with the preloaded library. Each record is what one read gives.
#include "features/clients/link_messages.hh"
#include "target.hh"

namespace egw::fuzz {
namespace {

using client::FrameBuffer;
using client::FrameType;

void run_link(const Records& input) {
    FrameBuffer incoming;
    FrameBuffer again;
    Buffer stream;
    try {
        for (const auto& [tag, data] : input) {
            stream.insert(stream.end(), data.begin(), data.end());
            std::copy(data.begin(), data.end(), incoming.room(data.size() + tag).begin());
            incoming.extend(data.size());
            while (const std::optional<client::Frame> frame = incoming.take())
                again.add(frame->type, frame->content);
        }
    } catch (const Malformed&) {  // the link ends there
    }
    const Buffer rebuilt = join(again.bytes(), incoming.bytes());
    check(same(rebuilt, stream), "the frames and what is left are the stream");
}

std::vector<Records> link_seeds() {
    FrameBuffer frames;
    for (const FrameType type : {FrameType::start, FrameType::esp, FrameType::reply, FrameType::refused})
        frames.add(type, Buffer(40, 1));
    return {{{0, copy_of(frames.bytes().first(47))}, {9, copy_of(frames.bytes().from(47))}}};
}

const bool link_added = add_target("link", {run_link, nullptr, link_seeds});

}  // namespace
}  // namespace egw::fuzz
