#include "machine/trace.hh"

#include <algorithm>
#include <span>

#include "host/sa_text.hh"
#include "host/text.hh"
#include "machine/spelling.hh"
#include "machine/timing.hh"
#include "wire/ike/selectors.hh"

namespace egw::agent {
namespace {

struct NumberName {
    unsigned number;
    const char* name;
};

// From IANA's registry of IKEv2 parameters.
constexpr NumberName exchange_names[] = {{34, "IKE_SA_INIT"},   {35, "IKE_AUTH"},         {36, "CREATE_CHILD_SA"},
                                         {37, "INFORMATIONAL"}, {43, "IKE_INTERMEDIATE"}, {44, "IKE_FOLLOWUP_KE"}};
constexpr NumberName payload_names[] = {{33, "SA"},        {34, "KE"},
                                        {35, "IDi"},       {36, "IDr"},
                                        {37, "CERT"},      {38, "CERTREQ"},
                                        {39, "AUTH"},      {40, "Nonce"},
                                        {41, "Notify"},    {42, "Delete"},
                                        {43, "Vendor ID"}, {44, "TSi"},
                                        {45, "TSr"},       {47, "Configuration"},
                                        {48, "EAP"},       {200, "Data Plane Address"}};
constexpr NumberName method_names[] = {{1, "RSA with SHA-1"},  {2, "pre-shared key"},  {9, "ECDSA on P-256"},
                                       {10, "ECDSA on P-384"}, {11, "ECDSA on P-521"}, {14, "digital signature"}};
constexpr NumberName notify_names[] = {
    {1, "UNSUPPORTED_CRITICAL_PAYLOAD"},
    {4, "INVALID_IKE_SPI"},
    {5, "INVALID_MAJOR_VERSION"},
    {7, "INVALID_SYNTAX"},
    {11, "INVALID_SPI"},
    {14, "NO_PROPOSAL_CHOSEN"},
    {17, "INVALID_KE_PAYLOAD"},
    {24, "AUTHENTICATION_FAILED"},
    {34, "SINGLE_PAIR_REQUIRED"},
    {35, "NO_ADDITIONAL_SAS"},
    {36, "INTERNAL_ADDRESS_FAILURE"},
    {37, "FAILED_CP_REQUIRED"},
    {38, "TS_UNACCEPTABLE"},
    {43, "TEMPORARY_FAILURE"},
    {44, "CHILD_SA_NOT_FOUND"},
    {47, "STATE_NOT_FOUND"},
    {16384, "INITIAL_CONTACT"},
    {16385, "SET_WINDOW_SIZE"},
    {16386, "ADDITIONAL_TS_POSSIBLE"},
    {16387, "IPCOMP_SUPPORTED"},
    {16388, "NAT_DETECTION_SOURCE_IP"},
    {16389, "NAT_DETECTION_DESTINATION_IP"},
    {16390, "COOKIE"},
    {16391, "USE_TRANSPORT_MODE"},
    {16393, "REKEY_SA"},
    {16394, "ESP_TFC_PADDING_NOT_SUPPORTED"},
    {16395, "NON_FIRST_FRAGMENTS_ALSO"},
    {16396, "MOBIKE_SUPPORTED"},
    {16397, "ADDITIONAL_IP4_ADDRESS"},
    {16398, "ADDITIONAL_IP6_ADDRESS"},
    {16399, "NO_ADDITIONAL_ADDRESSES"},
    {16400, "UPDATE_SA_ADDRESSES"},
    {16401, "COOKIE2"},
    {16403, "AUTH_LIFETIME"},
    {16404, "MULTIPLE_AUTH_SUPPORTED"},
    {16406, "REDIRECT_SUPPORTED"},
    {16417, "EAP_ONLY_AUTHENTICATION"},
    {16418, "CHILDLESS_IKEV2_SUPPORTED"},
    {16420, "IKEV2_MESSAGE_ID_SYNC_SUPPORTED"},
    {16430, "IKEV2_FRAGMENTATION_SUPPORTED"},
    {16431, "SIGNATURE_HASH_ALGORITHMS"},
    {16435, "USE_PPK"},
    {16436, "PPK_IDENTITY"},
    {16437, "NO_PPK_AUTH"},
    {16438, "INTERMEDIATE_EXCHANGE_SUPPORTED"},
    {16441, "ADDITIONAL_KEY_EXCHANGE"},
};

std::string name_in(std::span<const NumberName> names, unsigned number) {
    const auto found = std::ranges::find(names, number, &NumberName::number);
    return found != names.end() ? found->name : "type " + std::to_string(number);
}

std::string describe_offers(Bytes body) {
    std::string text;
    for (const ike::Offer& offer : ike::read_offers(body))
        text += (text.empty() ? "" : ", ") + to_text(offer.transforms);
    return text;
}

std::string describe_content(const ike::TracedPayload& payload) try {
    const Bytes shown = payload.shown;
    std::string size = std::to_string(payload.size) + " bytes";
    switch (payload.type) {
        case ike::PayloadType::sa:
            return describe_offers(shown);
        case ike::PayloadType::key_exchange:
            return group_name(Reader(shown).take(2)) + ", " + size;
        case ike::PayloadType::initiator_id:
        case ike::PayloadType::responder_id:
            return describe_identity(shown);
        case ike::PayloadType::auth:
            return name_in(method_names, Reader(shown).get<uint8_t>());
        case ike::PayloadType::notify:
            return name_in(notify_names, Reader(shown).take(4).u16(2));
        case ike::PayloadType::deletion:
            return Reader(shown).take(4)[0] == static_cast<uint8_t>(ike::Protocol::ike)
                       ? "the IKE SA"
                       : "ESP SPI " + shorten(host::to_hex(shown.from(4)));
        case ike::PayloadType::initiator_selectors:
        case ike::PayloadType::responder_selectors:
            return shown.empty() ? "not shown to the host" : shorten(host::to_text(ike::read_selectors(shown)));
        default:
            return size;
    }
} catch (const Malformed&) {
    return "malformed";
}

}  // namespace

std::vector<std::string> describe(const ike::TracedMessage& message, const Address& peer) {
    const ike::Header& header = message.header;
    std::vector<std::string> lines{(message.sent ? "sent " : "received ") +
                                   name_in(exchange_names, static_cast<unsigned>(header.exchange)) +
                                   (header.response() ? " response " : " request ") + std::to_string(header.id) +
                                   (message.sent ? " to " : " from ") + host::to_text(peer) + ", IKE SA " +
                                   host::to_hex(encode(header.initiator_spi))};
    for (const ike::TracedPayload& payload : message.payloads)
        lines.push_back("  " + name_in(payload_names, static_cast<unsigned>(payload.type)) + ": " +
                        describe_content(payload));
    return lines;
}

const Traces::Trace& Traces::follow(Time now, const TunnelSettings& tunnel) {
    Trace& trace = traces_[tunnel.name];
    trace.peer = tunnel.peer;
    trace.until = now + timing::trace_stays;
    return trace;
}

bool Traces::any(Time now) {
    std::erase_if(traces_, [&](const auto& one) { return one.second.until <= now; });
    return !traces_.empty();
}

void Traces::add(Time now, const std::string& tunnel, const Address& peer, const std::string& line) {
    for (auto& [name, trace] : traces_) {
        if (tunnel.empty() ? trace.peer != peer && trace.peer != Address() : name != tunnel) continue;
        trace.lines.emplace_back(now, line);
        for (; trace.lines.size() > timing::trace_lines; ++trace.first) trace.lines.pop_front();
    }
}

}  // namespace egw::agent
