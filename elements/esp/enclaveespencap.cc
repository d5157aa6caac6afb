#include "esp/enclaveespencap.hh"

#include "host/icmp.hh"
#include "host/sa_text.hh"
#include "shared/ip_packet.hh"

namespace egw {

int EnclaveESPEncap::configure(Vector<String>& conf, ErrorHandler* errh) {
    std::string interface;
    if (Args(conf, this, errh)
            .read_mp("ENCLAVE", ElementCastArg("EnclaveESP"), esp_)
            .read("ICMP_SOURCE", text_arg(host::parse_address), icmp_source_)
            .read("ICMP6_SOURCE", text_arg(host::parse_address), icmp6_source_)
            .read("INTERFACE_ID", number_arg(1, UINT32_MAX), interface_id_)
            .read("UNREACHABLE", flag_arg(), unreachable_)
            .read("KERNEL_INTERFACE", text_arg([](std::string_view text) { return std::string(text); }), interface)
            .complete() < 0) {
        return -1;
    }
    if (icmp_source_.version == 6) return errh->error("ICMP_SOURCE: expected an IPv4 address");
    if (icmp6_source_.version == 4) return errh->error("ICMP6_SOURCE: expected an IPv6 address");
    return reporting_to(errh, [&] {
        if (!interface.empty()) kernel_.emplace(interface);
    });
}

bool EnclaveESPEncap::may_say_unreachable(const IpHeader& header) {
    using namespace std::chrono;
    const int64_t now = duration_cast<seconds>(steady_clock::now().time_since_epoch()).count();
    if (second_.exchange(now) != now) unreachables_ = 0;
    return ++unreachables_ <= unreachables_in_a_second && !(kernel_ && kernel_->takes(header));
}

// Too-big errors have no rate limit: there is at most one for each packet, and it is the smaller.
bool EnclaveESPEncap::handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& errors) {
    IpHeader header;
    const bool uncovered = outcome.verdict == Verdict::no_tunnel && unreachable_;
    if ((outcome.verdict != Verdict::too_big && !uncovered) || noutputs() < 3 ||
        !parse_ip_packet(bytes_of(packet), header) || !may_answer(bytes_of(packet), header) ||
        (uncovered && (header.destination.multicast() || !may_say_unreachable(header)))) {
        return false;
    }
    const Address& configured = header.version() == 4 ? icmp_source_ : icmp6_source_;
    const Address& source = configured.valid() ? configured : header.destination;
    if (source.multicast()) return false;

    uint8_t bytes[max_icmp_error_size];
    const size_t size = write_icmp_error({bytes, sizeof bytes}, source, bytes_of(packet), header,
                                         uncovered ? IcmpError::prohibited() : IcmpError::too_big(outcome.mtu));
    if (Packet* error = make_ip_packet({bytes, size})) errors.append(error);
    return false;
}

}  // namespace egw
