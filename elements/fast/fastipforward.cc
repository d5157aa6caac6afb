#include "fast/fastipforward.hh"

#include "ip/addresses.hh"

namespace egw {

int FastIPForward::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh).read_mp("ADDRESS", text_arg(parse_ipv4), address_).complete();
}

bool FastIPForward::push_frames(FrameBatch& batch) {
    if (batch.start == FrameBatch::Start::ethernet) return false;
    const size_t count = batch.count;
    for (size_t i = 0; i < count; ++i) {
        const Bytes header = batch.ip_header(i);
        if (unlikely(header[0] >> 4 != 4 || header[8] <= 1 || header.u32(16) == address_)) return false;
    }
    for (size_t i = 0; i < count; ++i) {
        const MutableBytes header = batch.ip_header(i);
        const uint32_t sum = header.u16(10) + 0x0101;  // RFC 1624 3
        header[8] -= 1;
        header.set_u16(10, sum - 1 + (sum >> 16));
    }
    output_frames(0, batch);
    return true;
}

}  // namespace egw
