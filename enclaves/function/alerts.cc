#include "function/alerts.hh"

namespace egw::function {
namespace {

std::string timestamp(Time now) {
    const uint64_t seconds = now / second % 86400;
    uint64_t day = now / second / 86400;
    unsigned year = 1970;
    unsigned month = 1;
    const auto days_in_month = [&] {
        const bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        return month == 2 ? 28U + leap : 30U + (month + month / 8) % 2;
    };
    while (day >= days_in_month()) {
        day -= days_in_month();
        year += month / 12;
        month = month % 12 + 1;
    }
    return format("%04lu-%02lu-%02luT%02lu:%02lu:%02lu.%06lu+0000", year, month, day + 1, seconds / 3600,
                  seconds / 60 % 60, seconds % 60, now % second / 1000);
}

std::string protocol_name(uint8_t number) {
    return number == protocol::tcp      ? "TCP"
           : number == protocol::udp    ? "UDP"
           : number == protocol::icmp   ? "ICMP"
           : number == protocol::icmpv6 ? "IPv6-ICMP"
                                        : format("%lu", number);
}

}  // namespace

// EVE leaves out none of an IPv6 address's zeros.
std::string to_text(const Address& address) {
    uint8_t packed[16];
    const MutableBytes bytes(packed, sizeof packed);
    address.write(bytes, 0);
    if (address.version == 4) return format("%lu.%lu.%lu.%lu", bytes[0], bytes[1], bytes[2], bytes[3]);
    std::string text;
    for (size_t at = 0; at < bytes.size(); at += 2) text += format(at == 0 ? "%04lx" : ":%04lx", bytes.u16(at));
    return text;
}

Json new_event(Time now, const char* type, const Datagram& datagram) {
    const FlowKey& key = datagram.key;
    Json event;
    event.text("timestamp", timestamp(now)).text("event_type", type);
    event.text("src_ip", to_text(key.source())).text("dest_ip", to_text(key.destination()));
    if (datagram.has_ports()) event.number("src_port", key.source_port).number("dest_port", key.destination_port);
    event.text("proto", protocol_name(key.protocol));
    if (datagram.is_icmp()) event.number("icmp_type", datagram.header[0]).number("icmp_code", datagram.header[1]);
    return event;
}

Json new_alert(Time now, const Datagram& datagram, const Signature& signature, bool blocked) {
    Json alert;
    alert.text("action", blocked ? "blocked" : "allowed").number("gid", signature.generator);
    alert.number("signature_id", signature.id).number("rev", signature.revision);
    alert.literal("signature", signature.message).literal("category", signature.category);
    return new_event(now, "alert", datagram).object("alert", alert.number("severity", signature.severity));
}

void Alerts::add(std::string line) {
    size_ += lines_.emplace_back(std::move(line)).size();
    for (; size_ > limits::alert_bytes; ++first_) {
        size_ -= lines_.front().size();
        lines_.pop_front();
    }
}

std::vector<std::string> Alerts::read(uint64_t& first, size_t room) const {
    first = std::min(std::max(first, first_), total());
    std::vector<std::string> lines;
    for (size_t i = first - first_; i < lines_.size() && sizeof(uint32_t) + lines_[i].size() <= room; ++i)
        room -= sizeof(uint32_t) + lines.emplace_back(lines_[i]).size();
    return lines;
}

}  // namespace egw::function
