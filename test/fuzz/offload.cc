// Cutting merged packets into segments, and joining segments. A record with an even tag is a virtio header and a
// frame, whose segments join a batch. One with an odd tag patches a packet of the batch.
#include "kernel/offload.cc"

#include <map>

#include "host/sa_text.hh"
#include "target.hh"

namespace egw::fuzz {
namespace {

using kernel::VirtioHeader;

constexpr size_t most_in_a_batch = 256;

bool add_segments(std::vector<Buffer>& packets, const VirtioHeader& offload, Bytes frame, size_t ip_offset = 0) {
    return kernel::segment(offload, frame, ip_offset, [&](size_t size) {
        check(size <= frame.size(), "no segment is longer than the whole");
        return packets.size() < 2 * most_in_a_batch ? MutableBytes(packets.emplace_back(size)) : MutableBytes();
    });
}

// Only the order within a flow must be kept.
std::map<Buffer, std::vector<Buffer>> by_flow(std::vector<Buffer> packets) {
    std::map<Buffer, std::vector<Buffer>> flows;
    for (Buffer& bytes : packets) {
        IpPacket packet;
        Buffer flow;
        if (packet.read(bytes)) {
            const bool has_ports = !packet.fragment && packet.payload().size() >= 4;
            flow = encode(packet.source(), packet.destination(), packet.protocol,
                          has_ports ? packet.payload().u32(0) : uint32_t{0});
        }
        flows[flow].push_back(std::move(bytes));
    }
    return flows;
}

void run_offload(const Records& input) {
    std::vector<Buffer> batch;
    for (const auto& [tag, data] : input) {
        if (tag % 2 == 0 && data.size() >= sizeof(VirtioHeader)) {
            const size_t before = batch.size(), ip_offset = tag % 8 == 6 ? 14 : 0;
            const bool taken = add_segments(batch, Bytes(data).load<VirtioHeader>(0),
                                            after(data, sizeof(VirtioHeader)), ip_offset);
            check(taken || batch.size() == before, "a refusal writes nothing");
        } else if (!batch.empty()) {
            Buffer& packet = batch[tag / 4 % batch.size()];
            packet = tag % 4 == 1 ? patched(packet, data) : mended(patched(packet, data));
        }
    }
    batch.resize(std::min(batch.size(), most_in_a_batch));
    std::erase(batch, Buffer());

    std::vector<Buffer> joined = batch, cut_again;
    kernel::Coalescer coalescer(true);
    for (Buffer& packet : joined) coalescer.add(packet);
    coalescer.finish([&](const kernel::MergedPacket& merged) {
        Buffer whole;
        for (const Bytes piece : merged.pieces) whole.insert(whole.end(), piece.begin(), piece.end());
        check(add_segments(cut_again, merged.offload, whole), "what is joined can be cut");
    });
    check(by_flow(std::move(cut_again)) == by_flow(std::move(batch)), "cutting undoes joining");
}

Record merged_packet(const char* address, uint8_t protocol) {
    const Address own = host::parse_address(address);
    const bool tcp = protocol == protocol::tcp;
    const auto start = static_cast<uint16_t>(ip_header_size(own.version));
    Buffer packet(start + 1000, 0x10);
    IpHeader header{own, own, static_cast<uint32_t>(packet.size())};
    header.protocol = protocol;
    write_ip_header(packet, header, 0);
    packet[start + kernel::tcp_data_offset] = 0x60;
    const uint8_t tcp_type = own.version == 4 ? VirtioHeader::gso_tcp4 : VirtioHeader::gso_tcp6;
    Buffer lead(sizeof(VirtioHeader));
    MutableBytes(lead).store(
        0, VirtioHeader{VirtioHeader::needs_checksum, tcp ? tcp_type : VirtioHeader::gso_udp, 0, 101, start,
                        static_cast<uint16_t>(kernel::checksum_offset(protocol))});
    return {0, join(lead, packet)};
}

std::vector<Records> offload_seeds() {
    std::vector<Records> seeds;
    for (const char* address : {"10.1.0.1", "fd01::1"}) {
        const Record tcp = merged_packet(address, protocol::tcp), udp = merged_packet(address, protocol::udp);
        seeds.insert(seeds.end(), {{tcp}, {udp}, {tcp, udp, tcp, {9, {0, 70, 1}}, {51, {0, 8, 1}}}});
    }
    return seeds;
}

const bool offload_added = add_target("offload", {run_offload, nullptr, offload_seeds});

}  // namespace
}  // namespace egw::fuzz
