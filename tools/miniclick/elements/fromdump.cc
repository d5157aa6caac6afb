// FromDump(FILENAME [, keywords STOP, ACTIVE, BURST, FORCE_IP])
//
// Sends the packets of a pcap file, in batches of BURST (32), while ACTIVE. At the file's end it stops the
// driver if STOP is true. With FORCE_IP, and always for a file of raw IP, it marks IP headers and sets next
// hops, and packets that are not IP go to output 1 if there is one. Across a hot-swap it keeps its place in
// the same file. Handlers: count, reset_counts, encap, filename, and active, which can be written too.
#include <sys/stat.h>
#include <click/task.hh>

#include "elements/pcap.hh"
#include "elements/stock.hh"
#include "runtime/file.hh"

namespace miniclick {
namespace {

class CaptureReader {
public:
    // Throws std::runtime_error, and so does `next`.
    explicit CaptureReader(const std::string& name) : name_(name) {
        // Waiting for a pipe would stall the only thread.
        struct stat file = {};
        if (name != "-" && stat(name.c_str(), &file) != 0) throw_errno(name);
        if (!S_ISREG(file.st_mode)) fail("expected a regular file; a pipe needs FastClick");
        stream_.reset(fopen(name.c_str(), "rbe"));
        if (stream_ == nullptr) throw_errno(name);

        pcap::FileHeader header{};
        const size_t size = fread(&header, 1, sizeof header, stream_.get());
        if (header.magic == pcap::pcapng_magic) fail("is pcapng, not pcap; 'editcap -F pcap' converts it");
        swapped_ = header.magic != pcap::microsecond_magic && header.magic != pcap::nanosecond_magic;
        const uint32_t magic = native(header.magic);
        if (magic != pcap::microsecond_magic && magic != pcap::nanosecond_magic) fail("not a pcap file");
        if (size != sizeof header) fail("truncated in its file header");
        if (header.major_version != (swapped_ ? 0x0200 : 2)) fail("expected pcap version 2");
        nanoseconds_per_tick_ = magic == pcap::microsecond_magic ? 1000 : 1;
        link_type_ =
            native(header.link_type) == pcap::old_raw_ip_link ? pcap::raw_ip_link : native(header.link_type);
    }

    uint32_t link_type() const { return link_type_; }

    // Null at the end of the file.
    Packet* next() {
        pcap::RecordHeader record{};
        const size_t size = fread_unlocked(&record, 1, sizeof record, stream_.get());
        if (size == 0) return nullptr;
        ++records_;
        if (size != sizeof record) fail("truncated in the header of packet " + std::to_string(records_));
        const uint32_t captured = native(record.captured_length);
        const uint32_t original = native(record.original_length);
        if (captured > limits::packet_size) {
            fail("packet " + std::to_string(records_) + " is longer than " + std::to_string(limits::packet_size) +
                 " bytes");
        }
        WritablePacket* packet = Packet::make(Packet::default_headroom, nullptr, captured, 0);
        if (fread_unlocked(packet->data(), 1, captured, stream_.get()) != captured) {
            packet->kill();
            fail("truncated in packet " + std::to_string(records_));
        }
        packet->change_headroom_and_length(packet->headroom(), std::min(captured, original));
        packet->notes().extra_length = original - packet->length();
        packet->notes().nanoseconds =
            native(record.seconds) * second + native(record.fraction) * nanoseconds_per_tick_;
        return packet;
    }

private:
    // Nothing after the damage is read, even if the element is made active again.
    [[noreturn]] void fail(const std::string& why) const {
        if (stream_ != nullptr) fseek(stream_.get(), 0, SEEK_END);
        throw std::runtime_error(name_ + ": " + why);
    }

    uint32_t native(uint32_t field) const { return swapped_ ? __builtin_bswap32(field) : field; }

    std::string name_;
    Stream stream_;
    bool swapped_ = false;
    uint64_t nanoseconds_per_tick_ = 1;
    uint32_t link_type_ = 0;
    uint64_t records_ = 0;
};

// False if the packet is not IP.
bool mark_ip_header(Packet* packet, uint32_t link_type) {
    constexpr size_t vlan_tag_size = 4, ipv6_header_size = 40;
    Bytes bytes(packet->data(), packet->length());
    if (link_type == pcap::ethernet_link) {
        if (bytes.size() < ethernet::header_size + vlan_tag_size) return false;
        if (get_u16(&bytes[ethernet::type]) == ethernet::vlan) bytes = bytes.subspan(vlan_tag_size);
        const uint16_t type = get_u16(&bytes[ethernet::type]);
        if (type != ethernet::ipv4 && type != ethernet::ipv6) return false;
        bytes = bytes.subspan(ethernet::header_size);
    }
    if (ip::has_header(bytes)) {
        packet->set_network_header(bytes.data(), ip::header_size(bytes.data()));
        ip::set_next_hop(packet, get_u32(&bytes[ip::destination]));
        return true;
    }
    if (bytes.size() < ipv6_header_size || bytes[0] >> 4 != 6) return false;
    packet->set_network_header(bytes.data(), ipv6_header_size);
    return true;
}

class FromDump final : public StockElement {
public:
    FromDump() : StockElement("FromDump", "0/1-2") {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        return Args(conf, this, errh)
            .read_mp("FILENAME", file_name_arg, file_name_)
            .read("STOP", bool_arg, stop_)
            .read("ACTIVE", bool_arg, active_)
            .read("BURST", NumberArg{1, limits::burst}, burst_)
            .read("FORCE_IP", bool_arg, force_ip_)
            .leave_to_fastclick({"TIMING", "SAMPLE", "FORCE_LEN", "START", "START_AFTER", "END", "END_AFTER",
                                 "INTERVAL", "END_CALL", "FILEPOS", "MMAP", "ACCELERATION", "TIMING_FNT"})
            .complete();
    }

    int initialize(ErrorHandler* errh) override {
        try {
            reader_ = std::make_unique<CaptureReader>(file_name_);
        } catch (const std::runtime_error& error) {
            return errh->error("%s", error.what());
        }
        const uint32_t link_type = reader_->link_type();
        force_ip_ = force_ip_ || link_type == pcap::raw_ip_link;
        if (force_ip_ && link_type != pcap::raw_ip_link && link_type != pcap::ethernet_link) {
            return errh->error("FORCE_IP: expected a file of Ethernet or raw IP; any other needs FastClick");
        }
        task_.initialize(this, true);
        return 0;
    }

    void take_state(Element* old, ErrorHandler* /*errh*/) override {
        auto* previous = dynamic_cast<FromDump*>(old);
        if (previous != nullptr && previous->file_name_ == file_name_) std::swap(reader_, previous->reader_);
    }

    bool run_task(Task* /*task*/) override {
        if (!active_) return false;
        PacketList packets;
        PacketList rejects;
        bool ended = false;
        while (!ended && packets.count() < burst_ && rejects.count() < burst_) {
            Packet* packet = read_packet();
            ended = packet == nullptr;
            if (!ended)
                (!force_ip_ || mark_ip_header(packet, reader_->link_type()) ? packets : rejects).append(packet);
        }
        count_ += packets.count();
        emit(1, rejects);
        emit(0, packets);

        if (!ended) {
            task_.fast_reschedule();
        } else if (stop_) {
            router()->please_stop_driver();
        }
        return true;
    }

    void add_handlers() override {
        add_number("count", count_);
        add_button("reset_counts", [this] { count_ = 0; });
        add_reader("filename", [this] { return file_name_; });
        add_reader("encap", [this]() -> std::string {
            if (reader_->link_type() == pcap::ethernet_link) return "ETHER";
            return reader_->link_type() == pcap::raw_ip_link ? "IP" : '#' + std::to_string(reader_->link_type());
        });
        add_reader("active", [this] { return text_of(active_); });
        add_setter("active", bool_arg, active_, [this] { task_.reschedule(); });
    }

private:
    // As on FastClick, damage ends the file, and what came before it stands.
    Packet* read_packet() {
        try {
            return reader_->next();
        } catch (const std::runtime_error& error) {
            click_chatter("%s: %s", declaration().c_str(), error.what());
            return nullptr;
        }
    }

    std::string file_name_;
    bool stop_ = false;
    bool active_ = true;
    unsigned burst_ = 32;
    bool force_ip_ = false;

    std::unique_ptr<CaptureReader> reader_;
    uint64_t count_ = 0;
    Task task_{this};
};

const Exported<FromDump> exported_fromdump;

}  // namespace
}  // namespace miniclick
