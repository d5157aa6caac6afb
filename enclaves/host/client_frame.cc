#include "host/client_frame.hh"

#include <algorithm>

namespace egw::host {
namespace {

constexpr size_t longest_part = 1180;  // with all its headers, it fits in IPv6's 1280 bytes
constexpr size_t most_parts = 8;

}  // namespace

// The parts are of nearly one size, so that none is too short to be taken for a message.
std::vector<Buffer> make_client_datagrams(ClientFrame frame, Bytes message) {
    frame.parts = (message.size() + longest_part - 1) / longest_part;
    std::vector<Buffer> datagrams;
    for (frame.part = 0; frame.part < frame.parts; ++frame.part) {
        const size_t size = message.size() / (frame.parts - frame.part);
        datagrams.push_back(join(encode(frame), message.first(size)));
        message = message.from(size);
    }
    return datagrams;
}

std::optional<Buffer> ClientMessageParts::add(const ClientFrame& frame, Bytes part) {
    if (frame.parts == 1) return copy_of(part);
    if (frame.part >= frame.parts || frame.parts > most_parts || part.size() > longest_part) return std::nullopt;
    if (parts_.size() != frame.parts) parts_.assign(frame.parts, {});
    parts_[frame.part] = copy_of(part);
    if (std::ranges::any_of(parts_, &Buffer::empty)) return std::nullopt;
    Writer<> whole;
    for (const Buffer& one : std::exchange(parts_, {})) whole.raw(one);
    return whole.finish();
}

}  // namespace egw::host
