// ICMPError(SRC, TYPE [, CODE, keywords MTU, PMTU])
//
// Replaces each IPv4 packet, whose header must be marked, with an ICMP error about it from SRC. TYPE is
// unreachable, sourcequench or timeexceeded, by name or number, and so is CODE. The error quotes as much as
// fits in MTU bytes (576). For "unreachable, needfrag" it reports PMTU as the next hop's MTU.
// Handlers: src, mtu and pmtu, which can be written too.
#include "elements/stock.hh"

namespace miniclick {
namespace {

constexpr uint8_t unreachable = 3, source_quench = 4, redirect = 5, time_exceeded = 11, parameter_problem = 12;
constexpr uint8_t fragmentation_needed = 4;

std::optional<uint8_t> parse_type(std::string_view text) {
    const std::optional<int64_t> number = parse_integer(text);
    if (text == "unreachable" || number == unreachable) return unreachable;
    if (text == "sourcequench" || number == source_quench) return source_quench;
    if (text == "timeexceeded" || number == time_exceeded) return time_exceeded;
    return std::nullopt;
}

std::optional<uint8_t> parse_code(uint8_t type, std::string_view text) {
    std::vector<std::string_view> names;
    if (type == unreachable) names = {"net", "host", "protocol", "port", "needfrag"};
    if (type == time_exceeded) names = {"transit", "reassembly"};
    if (const auto name = std::ranges::find(names, text); name != names.end()) return name - names.begin();
    const std::optional<int64_t> number = parse_integer(text);
    return number && *number >= 0 && *number <= UINT8_MAX ? std::optional<uint8_t>(*number) : std::nullopt;
}

// RFC 1812 4.3.2.7
bool deserves_error(const Packet* packet, Bytes datagram) {
    if (datagram.empty() || packet->notes().link_broadcast) return false;
    const IpAddress destination = get_u32(&datagram[ip::destination]);
    const uint8_t source_network = datagram[ip::source];
    if (destination == ip::broadcast || ip::is_multicast(destination)) return false;
    if (source_network == 0 || source_network == 127 || source_network >= 224) return false;
    if ((get_u16(&datagram[ip::fragment]) & ip::offset_mask) != 0) return false;
    if (datagram[ip::protocol] != ip::icmp) return true;
    const Bytes message = datagram.subspan(ip::header_size(datagram.data()));
    constexpr uint8_t errors[] = {unreachable, source_quench, redirect, time_exceeded, parameter_problem};
    return message.size() >= ip::icmp_header_size && std::ranges::count(errors, message[0]) == 0;
}

class ICMPError final : public StockElement {
public:
    ICMPError() : StockElement("ICMPError", PORTS_1_1) {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        constexpr Expecting<uint8_t> type_arg{
            parse_type, "unreachable, sourcequench or timeexceeded; any other needs FastClick"};
        std::string code_text = "0";
        if (Args(conf, this, errh)
                .read_mp("SRC", ip_address_arg, source_)
                .read_mp("TYPE", type_arg, type_)
                .read_p("CODE", word_arg, code_text)
                .read("MTU", mtu_arg, mtu_)
                .read("PMTU", path_mtu_arg, path_mtu_)
                .leave_to_fastclick({"BADADDRS", "USE_FIX_ANNO"})
                .complete() < 0) {
            return -1;
        }
        const std::optional<uint8_t> code = parse_code(type_, code_text);
        if (!code) return errh->error("CODE: expected a number up to 255, or the name of a code of this TYPE");
        code_ = *code;
        return 0;
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        PacketList errors;
        for_each_packet(batch, [&](Packet* packet) {
            const Bytes datagram = ip::datagram_of(packet);
            if (deserves_error(packet, datagram)) errors.append(make_error(datagram));
            packet->kill();
        });
        emit(0, errors);
    }

    void add_handlers() override {
        add_reader("src", [this] { return ip_text(source_); });
        add_setter("src", ip_address_arg, source_);
        add_number("mtu", mtu_);
        add_setter("mtu", mtu_arg, mtu_);
        add_number("pmtu", path_mtu_);
        add_setter("pmtu", path_mtu_arg, path_mtu_);
    }

private:
    static constexpr size_t headers_size = ip::min_header_size + ip::icmp_header_size;
    static constexpr uint8_t time_to_live = 200;
    static constexpr NumberArg mtu_arg{headers_size, ip::max_size};
    static constexpr NumberArg path_mtu_arg{0, ip::max_size};
    static constexpr Expecting<std::string> word_arg{
        [](std::string_view text) { return std::optional<std::string>(text); }, ""};

    Packet* make_error(Bytes datagram) {
        const Bytes quoted = datagram.first(std::min(datagram.size(), mtu_ - headers_size));
        const IpAddress sender = get_u32(&datagram[ip::source]);
        WritablePacket* error = Packet::make(Packet::default_headroom, nullptr, headers_size + quoted.size(), 0);
        uint8_t* header = error->data();
        std::ranges::copy(quoted, std::fill_n(header, headers_size, 0));

        const size_t message_size = ip::icmp_header_size + quoted.size();
        uint8_t* message = header + ip::min_header_size;
        message[0] = type_;
        message[1] = code_;
        if (type_ == unreachable && code_ == fragmentation_needed) set_u16(message + 6, path_mtu_);
        set_u16(message + 2, checksum_of({message, message_size}));

        header[0] = 0x45;
        set_u16(header + ip::identification, ++identification_);
        header[ip::ttl] = time_to_live;
        header[ip::protocol] = ip::icmp;
        set_u32(header + ip::source, source_);
        set_u32(header + ip::destination, sender);
        ip::finish_header(header, message_size, 0);

        error->set_network_header(header, ip::min_header_size);
        ip::set_next_hop(error, sender);
        error->notes().nanoseconds = nanoseconds_on(CLOCK_REALTIME);
        return error;
    }

    IpAddress source_ = 0;
    uint8_t type_ = 0;
    uint8_t code_ = 0;
    size_t mtu_ = 576;
    uint16_t path_mtu_ = 0;
    uint16_t identification_ = 0;
};

const Exported<ICMPError> exported_icmperror;

}  // namespace
}  // namespace miniclick
