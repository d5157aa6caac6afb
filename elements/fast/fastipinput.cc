#include "fast/fastipinput.hh"

#include "ip/addresses.hh"
#include "wire/ip.hh"

namespace egw {

int FastIPInput::configure(Vector<String>& conf, ErrorHandler* errh) {
    return Args(conf, this, errh).read_mp("ETH", text_arg(parse_mac), mac_).complete();
}

bool FastIPInput::push_frames(FrameBatch& batch) {
    constexpr size_t headers_size = ethernet_header_size + ipv4_header_size;
    if (batch.start != FrameBatch::Start::ethernet) return false;
    const uint64_t ours = uint64_t{Bytes(mac_).u32(0)} << 16 | Bytes(mac_).u16(4);
    const size_t count = batch.count;
    uint16_t sizes[dpdk::max_burst];
    for (size_t i = 0; i < count; ++i) {
        if (unlikely(batch.slots[i].size < headers_size)) return false;
        const Bytes frame = batch.bytes(i).first(headers_size);
        const Bytes header = frame.from(ethernet_header_size);
        const uint16_t size = sizes[i] = header.u16(2);
        if (unlikely(frame.u64(0) >> 16 != ours || frame.u32(12) >> 8 != (ethertype_ipv4 << 8 | 0x45) ||
                     size < ipv4_header_size || size > batch.slots[i].size - ethernet_header_size ||
                     !has_right_checksum(header, ipv4_header_size)))
            return false;
    }
    for (size_t i = 0; i < count; ++i) {
        Slot& slot = batch.slots[i];
        slot = {slot.data + ethernet_header_size, sizes[i], slot.capacity - uint32_t{ethernet_header_size}};
    }
    batch.start = FrameBatch::Start::ip;
    output_frames(0, batch);
    return true;
}

}  // namespace egw
