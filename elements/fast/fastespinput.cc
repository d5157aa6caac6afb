#include "fast/fastespinput.hh"

namespace egw {

bool FastESPInput::push_frames(FrameBatch& batch) {
    constexpr uint16_t more_fragments_and_offset = 0x3fff;
    if (batch.start == FrameBatch::Start::ethernet) return false;
    for (size_t i = 0; i < batch.count; ++i) {
        const Bytes header = batch.ip_header(i);
        if (unlikely(header[0] >> 4 != 4 || (header.u16(6) & more_fragments_and_offset) != 0 ||
                     (header[9] != protocol::esp && header[9] != protocol::udp)))
            return false;
    }
    output_frames(0, batch);
    return true;
}

}  // namespace egw
