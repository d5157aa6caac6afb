// IPFragmenter(MTU)
//
// Cuts each IPv4 packet longer than MTU into fragments, in order. One that has DF set, or cannot be cut,
// goes to output 1 if there is one. The header must be marked. Handlers: fragments, drops.
#include "elements/stock.hh"

namespace miniclick {
namespace {

// The header for fragments after the first, which has only the options marked as copied (RFC 791 3.1).
class LaterHeader {
public:
    explicit LaterHeader(Bytes first) {
        constexpr uint8_t end_of_options = 0, no_operation = 1, copied = 0x80;
        append(first.first(ip::min_header_size));
        for (Bytes rest = first.subspan(ip::min_header_size); !rest.empty() && rest[0] != end_of_options;) {
            if (rest[0] != no_operation && (rest.size() < 2 || rest[1] < 2 || rest[1] > rest.size())) break;
            const size_t size = rest[0] == no_operation ? 1 : rest[1];
            if ((rest[0] & copied) != 0) append(rest.first(size));
            rest = rest.subspan(size);
        }
        size_ = (size_ + 3) / 4 * 4;
        bytes_[0] = 0x40 | size_ / 4;
    }

    Bytes bytes() const { return {bytes_, size_}; }

private:
    void append(Bytes part) { size_ = std::ranges::copy(part, bytes_ + size_).out - bytes_; }

    uint8_t bytes_[60] = {};
    size_t size_ = 0;
};

class IPFragmenter final : public StockElement {
public:
    IPFragmenter() : StockElement("IPFragmenter", with_rejects) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .read_mp("MTU", NumberArg{ip::fragment_unit, INT32_MAX}, mtu_)
            .leave_to_fastclick({"HONOR_DF", "VERBOSE", "HEADROOM"})
            .complete();
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        PacketList results;
        PacketList rejects;
        for_each_packet(batch, [&](Packet* packet) {
            const uint8_t* start = packet->network_header() != nullptr ? packet->network_header() : packet->data();
            if (packet->end_data() - start <= static_cast<ptrdiff_t>(mtu_)) return results.append(packet);
            if (!cut(packet, results)) rejects.append(packet);
        });
        drops_ += rejects.count();
        emit(1, rejects);
        emit(0, results);
    }

    void add_handlers() override {
        add_number("drops", drops_);
        add_number("fragments", fragments_);
    }

private:
    size_t room_after(size_t header_size) const {
        return (mtu_ - header_size) / ip::fragment_unit * ip::fragment_unit;
    }

    bool cut(Packet* packet, PacketList& results) {
        const Bytes datagram = ip::datagram_of(packet);
        if (ip::payload_of(datagram).empty() || datagram.data() < packet->data()) return false;
        const size_t header_size = ip::header_size(datagram.data());
        const uint16_t field = get_u16(&datagram[ip::fragment]);
        if ((field & ip::dont_fragment) != 0 || mtu_ < header_size + ip::fragment_unit) return false;
        if ((field & ip::offset_mask) * ip::fragment_unit + ip::payload_of(datagram).size() > ip::max_size)
            return false;

        // The packet itself becomes the first fragment, once the others are copied out of it.
        WritablePacket* first = packet->uniqueify();
        const Bytes payload = ip::payload_of(ip::datagram_of(first));
        const size_t first_size = std::min(payload.size(), room_after(header_size));
        const auto field_for = [&](size_t offset, size_t size) {
            return (field + offset / ip::fragment_unit) | (offset + size < payload.size() ? ip::more_fragments : 0);
        };
        results.append(first);
        ++fragments_;

        const LaterHeader later({first->network_header(), header_size});
        const Bytes header = later.bytes();
        for (size_t offset = first_size; offset < payload.size(); offset += room_after(header.size())) {
            const Bytes part =
                payload.subspan(offset, std::min(room_after(header.size()), payload.size() - offset));
            WritablePacket* fragment =
                Packet::make(Packet::default_headroom, nullptr, header.size() + part.size(), 0);
            std::ranges::copy(part, std::ranges::copy(header, fragment->data()).out);
            ip::finish_header(fragment->data(), part.size(), field_for(offset, part.size()));
            fragment->set_network_header(fragment->data(), header.size());
            fragment->copy_annotations(first);
            results.append(fragment);
            ++fragments_;
        }
        ip::finish_header(first->network_header(), first_size, field_for(0, first_size));
        first->change_headroom_and_length(first->headroom(), payload.data() + first_size - first->data());
        return true;
    }

    size_t mtu_ = 0;
    uint64_t fragments_ = 0;
    uint64_t drops_ = 0;
};

const Exported<IPFragmenter> exported_ipfragmenter;

}  // namespace
}  // namespace miniclick
