#include "enclaveespencap.hh"

#include "host/sa_text.hh"
#include "ip_packet.hh"
#include "wire/icmp.hh"

namespace egw {

int EnclaveESPEncap::configure(Vector<String>& conf, ErrorHandler* errh) {
    if (Args(conf, this, errh)
            .read_mp("ENCLAVE", ElementCastArg("EnclaveESP"), esp_)
            .read("ICMP_SOURCE", text_arg(host::parse_address), icmp_source_)
            .read("ICMP6_SOURCE", text_arg(host::parse_address), icmp6_source_)
            .complete() < 0) {
        return -1;
    }
    if (icmp_source_.version == 6) return errh->error("ICMP_SOURCE: expected an IPv4 address");
    if (icmp6_source_.version == 4) return errh->error("ICMP6_SOURCE: expected an IPv6 address");
    return 0;
}

// The errors need no rate limit: there is at most one for each packet, and it is the smaller.
bool EnclaveESPEncap::handle_reject(const Packet* packet, const Outcome& outcome, BatchBuilder& errors) {
    IpHeader header;
    if (outcome.verdict != Verdict::too_big || noutputs() < 3 || !parse_ip_packet(bytes_of(packet), header) ||
        !may_answer(bytes_of(packet), header)) {
        return false;
    }
    const Address& configured = header.version() == 4 ? icmp_source_ : icmp6_source_;
    const Address& source = configured.valid() ? configured : header.destination;
    if (source.multicast()) return false;

    uint8_t bytes[max_icmp_error_size];
    const size_t size = write_icmp_error({bytes, sizeof bytes}, source, bytes_of(packet), header, outcome.mtu);
    if (Packet* error = make_ip_packet({bytes, size})) errors.append(error);
    return false;
}

}  // namespace egw
