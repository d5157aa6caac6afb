// ARPQuerier(IP, ETH [, keywords CAPACITY, ENTRY_CAPACITY, TIMEOUT, POLL_TIMEOUT, BROADCAST])
//
// Puts an Ethernet header for its next hop on each IP packet from input 0. Input 1 takes ARP replies, with
// their Ethernet header. Queries leave on output 1, if there is one, and all else on output 0.
//
// Up to CAPACITY packets (2048) wait for unknown neighbours. Each new one repeats the query, at most ten
// times a second. An entry in use is asked for again after POLL_TIMEOUT (1 min), and any entry is forgotten
// after TIMEOUT (5 min). IP may be a prefix, which gives the default for BROADCAST. The table and its packets
// cross a hot-swap unless IP or ETH changes.
//
// Handlers: table, count, length, queries, responses, drops, stats, ipaddr, broadcast; insert "IP ETH",
// delete IP, clear.
#include "elements/arp_table.hh"
#include "elements/stock.hh"

namespace miniclick {
namespace {

class ARPQuerier final : public StockElement {
public:
    ARPQuerier() : StockElement("ARPQuerier", "2/1-2") {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        Prefix own;
        std::optional<IpAddress> broadcast;
        if (Args(conf, this, errh)
                .read_mp("IP", prefix_arg, own)
                .read_mp("ETH", ethernet_arg, self_.ethernet)
                .read("CAPACITY", NumberArg{1, limits::arp_waiting_packets}, max_packets_)
                .read("ENTRY_CAPACITY", NumberArg{0, limits::arp_entries}, max_entries_)
                .read("TIMEOUT", time_arg, timeout_)
                .read("POLL_TIMEOUT", time_arg, poll_timeout_)
                .read("BROADCAST", ip_address_arg, broadcast)
                .leave_to_fastclick({"TABLE", "ENTRY_PACKET_CAPACITY", "BROADCAST_POLL"})
                .complete() < 0) {
            return -1;
        }
        if (max_entries_ == 0) max_entries_ = limits::arp_entries;
        self_.ip = own.address;
        const IpAddress top = own.address | ~own.mask;
        broadcast_ = broadcast.value_or(top == own.address ? ip::broadcast : top);
        return 0;
    }

    void take_state(Element* old, ErrorHandler* /*errh*/) override {
        auto* previous = dynamic_cast<ARPQuerier*>(old);
        if (previous == nullptr || previous->self_.ip != self_.ip || previous->self_.ethernet != self_.ethernet)
            return;
        std::swap(table_, previous->table_);
        queries_ = previous->queries_;
        responses_ = previous->responses_;
        unaddressed_ = previous->unaddressed_;
    }

    void push_batch(int port, PacketBatch* batch) override {
        age_table();
        PacketList frames;
        PacketList queries;
        if (port == 0) {
            ArpTable::Entry* recent = nullptr;
            for_each_packet(batch, [&](Packet* packet) { resolve(packet, recent, frames, queries); });
        } else {
            for_each_packet(batch, [&](Packet* frame) { take_reply(OwnedPacket(frame), frames); });
        }
        emit(noutputs() - 1, queries);
        emit(0, frames);
    }

    void add_handlers() override {
        add_reader("table", [this] { return table_text(); });
        add_reader("count", [this] { return std::to_string(age_table().entries().size()); });
        add_reader("length", [this] { return std::to_string(age_table().waiting()); });
        add_number("queries", queries_);
        add_number("responses", responses_);
        add_reader("drops", [this] { return drops_text(); });
        add_reader("stats", [this] {
            return drops_text() + " packets killed\n" + std::to_string(queries_) + " ARP queries sent\n";
        });
        add_reader("ipaddr", [this] { return ip_text(self_.ip); });
        add_reader("broadcast", [this] { return ip_text(broadcast_); });
        add_button("clear", [this] { table_.clear(); });
        declare_handler("insert").write = [this](const String& text, ErrorHandler* errh) {
            return insert(text, errh);
        };
        declare_handler("delete").write = [this](const String& text, ErrorHandler* errh) {
            const std::optional<IpAddress> address = parse_ip_address(trim(text));
            if (!address) return errh->error("expected an IPv4 address");
            table_.forget(*address);
            return 0;
        };
    }

private:
    static constexpr uint64_t query_interval = second / 10;

    // Entries age whenever the table is used, so an idle gateway needs no timer.
    const ArpTable& age_table() {
        now_ = nanoseconds_on(CLOCK_MONOTONIC_COARSE);
        table_.expire(now_, timeout_);
        return table_;
    }

    Packet* frame_for(const EthernetAddress& neighbour, Packet* packet) const {
        return ethernet::encapsulate(packet, neighbour, self_.ethernet, ethernet::ipv4);
    }

    // `recent` is the entry that the batch used last, which most of its packets share.
    void resolve(Packet* packet, ArpTable::Entry*& recent, PacketList& frames, PacketList& queries) {
        const IpAddress hop = ip::next_hop(packet);
        if (hop == 0) {
            ++unaddressed_;
            return packet->kill();
        }
        if (hop == ip::broadcast || hop == broadcast_) return frames.append(frame_for(ethernet::broadcast, packet));
        if (ip::is_multicast(hop)) {
            EthernetAddress group = {0x01, 0x00};  // RFC 1112 6.4
            set_u32(&group[2], 0x5e000000 | (hop & 0x7fffff));
            return frames.append(frame_for(group, packet));
        }

        if (recent == nullptr || recent->ip != hop) recent = &table_.find_or_add(hop, now_, max_entries_);
        ArpTable::Entry& entry = *recent;
        if (!entry.ethernet || (poll_timeout_ != 0 && now_ - entry.since >= poll_timeout_))
            query(entry, packet, queries);
        if (entry.ethernet) return frames.append(frame_for(*entry.ethernet, packet));
        // A copy waits, since the packet's buffer may be a port's, which has few and may close in a hot-swap.
        table_.hold(entry, OwnedPacket(packet->copy(0, 0)), max_packets_);
        packet->kill();
    }

    void query(ArpTable::Entry& entry, const Packet* cause, PacketList& queries) {
        if (entry.last_query && now_ - *entry.last_query < query_interval) return;
        entry.last_query = now_;
        Packet* frame =
            arp::make_message(arp::request, entry.ethernet.value_or(ethernet::broadcast), self_, {{}, entry.ip});
        frame->notes().nanoseconds = cause->notes().nanoseconds;
        queries.append(frame);
        ++queries_;
    }

    void take_reply(OwnedPacket frame, PacketList& frames) {
        if (frame->length() >= arp::frame_size) ++responses_;
        if (!arp::is_message(frame.get(), arp::reply)) return;
        const arp::Host sender = arp::sender_of(frame.get());
        if (!ethernet::is_group(sender.ethernet)) learn(sender, frames);
    }

    void learn(const arp::Host& host, PacketList& frames) {
        for (OwnedPacket& packet : table_.learn(host, now_, max_entries_)) {
            frames.append(frame_for(host.ethernet, packet.release()));
        }
    }

    int insert(std::string_view text, ErrorHandler* errh) {
        const std::vector<std::string_view> words = split_words(text);
        const std::optional<IpAddress> address = words.size() == 2 ? parse_ip_address(words[0]) : std::nullopt;
        const std::optional<EthernetAddress> ethernet = address ? parse_ethernet_address(words[1]) : std::nullopt;
        if (!address || !ethernet) return errh->error("expected an IPv4 address and an Ethernet address");
        age_table();
        PacketList frames;
        learn({*ethernet, *address}, frames);
        emit(0, frames);
        return 0;
    }

    std::string drops_text() { return std::to_string(age_table().drops() + unaddressed_); }

    std::string table_text() {
        std::string text;
        for (const ArpTable::Entry& entry : age_table().entries()) {
            text += ip_text(entry.ip) + (entry.ethernet ? " 1 " : " 0 ") +
                    text_of(entry.ethernet.value_or(ethernet::broadcast)) + ' ' +
                    std::to_string(static_cast<double>(now_ - entry.since) / second) + '\n';
        }
        return text;
    }

    arp::Host self_{};
    IpAddress broadcast_ = 0;
    size_t max_packets_ = 2048;
    size_t max_entries_ = 0;
    uint64_t timeout_ = 300 * second;
    uint64_t poll_timeout_ = 60 * second;

    ArpTable table_;
    uint64_t now_ = 0;
    uint64_t queries_ = 0;
    uint64_t responses_ = 0;
    uint64_t unaddressed_ = 0;
};

const Exported<ARPQuerier> exported_arpquerier;

}  // namespace
}  // namespace miniclick
