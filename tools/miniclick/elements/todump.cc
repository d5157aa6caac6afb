// ToDump(FILENAME [, SNAPLEN, ENCAP, keywords UNBUFFERED, NANO])
//
// Writes the first SNAPLEN bytes of each packet (2000; 0 for all) to a pcap file, or to standard output if
// FILENAME is "-", and passes it on if there is an output. ENCAP is ETHER, the default, or IP. UNBUFFERED
// true writes each batch at once. NANO false makes timestamps microseconds. Across a hot-swap it goes on
// with the same file. Handlers: count, reset_counts, filename.
#include "elements/pcap.hh"
#include "elements/stock.hh"
#include "runtime/file.hh"

namespace miniclick {
namespace {

std::optional<uint32_t> parse_link_type(std::string_view text) {
    if (text == "ETHER") return pcap::ethernet_link;
    if (text == "IP") return pcap::raw_ip_link;
    return std::nullopt;
}

class ToDump final : public StockElement {
public:
    ToDump() : StockElement("ToDump", "1/0-1") {}

    ~ToDump() override {
        if (stream_ != nullptr) check(fflush(stream_.get()) == 0);
    }

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        constexpr Expecting<uint32_t> link_arg{parse_link_type, "ETHER or IP; any other needs FastClick"};
        const int result = Args(conf, this, errh)
                               .read_mp("FILENAME", file_name_arg, file_name_)
                               .read_p("SNAPLEN", NumberArg{0, UINT32_MAX}, snap_length_)
                               .read_p("ENCAP", link_arg, link_type_)
                               .read("UNBUFFERED", bool_arg, unbuffered_)
                               .read("NANO", bool_arg, nano_)
                               .leave_to_fastclick({"USE_ENCAP_FROM", "EXTRA_LENGTH", "FORCE_TS"})
                               .complete();
        if (snap_length_ == 0) snap_length_ = UINT32_MAX;
        return result;
    }

    // The file is not emptied yet: this graph may be refused, and the live one may be writing to it.
    int initialize(ErrorHandler* errh) override {
        stream_.reset(file_name_ == "-" ? fdopen(dup(STDOUT_FILENO), "wb") : fopen(file_name_.c_str(), "abe"));
        return stream_ != nullptr ? 0 : errh->error("%s: %s", file_name_.c_str(), strerror(errno));
    }

    void take_state(Element* old, ErrorHandler* /*errh*/) override {
        auto* previous = dynamic_cast<ToDump*>(old);
        if (previous == nullptr || previous->file_name_ != file_name_ || previous->link_type_ != link_type_) return;
        std::swap(stream_, previous->stream_);
        nano_ = previous->nano_;
        continuing_ = true;
    }

    void router_started() override {
        if (continuing_) return;
        // A pipe or a device has nothing to truncate.
        if (file_name_ != "-") check(ftruncate(fileno(stream_.get()), 0) == 0 || errno == EINVAL);
        const pcap::FileHeader header{
            nano_ ? pcap::nanosecond_magic : pcap::microsecond_magic, 2, 4, {}, snap_length_, link_type_};
        write(&header, sizeof header);
        if (unbuffered_) check(fflush(stream_.get()) == 0);
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        for_each_packet(batch, [&](const Packet* packet) { write_record(packet); });
        if (unbuffered_) check(fflush(stream_.get()) == 0);
        checked_output_push_batch(0, batch);
    }

    void add_handlers() override {
        add_number("count", count_);
        add_button("reset_counts", [this] { count_ = 0; });
        add_reader("filename", [this] { return file_name_; });
    }

private:
    void write_record(const Packet* packet) {
        const Packet::Notes& notes = packet->notes();
        const uint64_t time = notes.nanoseconds != 0 ? notes.nanoseconds : nanoseconds_on(CLOCK_REALTIME);
        const pcap::RecordHeader record{
            static_cast<uint32_t>(time / second), static_cast<uint32_t>(time % second / (nano_ ? 1 : 1000)),
            std::min(packet->length(), snap_length_), packet->length() + notes.extra_length};
        write(&record, sizeof record);
        write(packet->data(), record.captured_length);
        if (!failed_) ++count_;
    }

    void write(const void* bytes, size_t size) {
        if (!failed_) check(fwrite_unlocked(bytes, 1, size, stream_.get()) == size);
    }

    // A full disk ends the file, not the traffic.
    void check(bool succeeded) {
        if (succeeded || std::exchange(failed_, true)) return;
        click_chatter("%s: %s: %s", name().c_str(), file_name_.c_str(), strerror(errno));
    }

    std::string file_name_;
    uint32_t snap_length_ = 2000;
    uint32_t link_type_ = pcap::ethernet_link;
    bool unbuffered_ = false;
    bool nano_ = true;

    Stream stream_;
    bool continuing_ = false;
    bool failed_ = false;
    uint64_t count_ = 0;
};

const Exported<ToDump> exported_todump;

}  // namespace
}  // namespace miniclick
