#include "wire/ike/message.hh"

namespace egw::ike {
namespace {

constexpr uint8_t critical_flag = 0x80;

Notify read_notify(Bytes body) {
    Reader reader(body);
    Notify notify;
    notify.protocol = reader.get<Protocol>();
    const auto spi_size = reader.get<uint8_t>();
    notify.type = reader.get<NotifyType>();
    notify.spi = reader.take(spi_size);
    notify.data = reader.rest();
    return notify;
}

}  // namespace

std::optional<Header> read_header(Bytes message) {
    if (message.size() < header_size) return std::nullopt;
    const auto header = Reader(message).get<Header>();
    return header.length == message.size() ? std::optional(header) : std::nullopt;
}

Payloads::Payloads(PayloadType first, Bytes bytes) {
    Reader reader(bytes);
    for (PayloadType type = first; type != PayloadType::none;) {
        const auto next = reader.get<PayloadType>();
        const auto flags = reader.get<uint8_t>();
        const auto length = reader.get<uint16_t>();
        expect(length >= payload_header_size);
        const Bytes body = reader.take(length - payload_header_size);
        payloads_.emplace_back(type, body);
        if (type == PayloadType::encrypted || type == PayloadType::encrypted_fragment) {
            first_encrypted_ = next;
            break;
        }
        if (type == PayloadType::notify) notifies_.push_back(read_notify(body));
        const bool known =
            (type >= PayloadType::sa && type <= PayloadType::eap) || type == PayloadType::data_plane_address;
        if (!known && (flags & critical_flag) != 0) unsupported_critical_ = type;
        type = next;
    }
    expect(reader.done());
}

std::vector<Bytes> Payloads::all(PayloadType type) const {
    std::vector<Bytes> bodies;
    for (const auto& [its_type, body] : payloads_) {
        if (its_type == type) bodies.push_back(body);
    }
    return bodies;
}

std::optional<Bytes> Payloads::find(PayloadType type) const {
    const std::vector<Bytes> bodies = all(type);
    expect(bodies.size() <= 1);
    return bodies.empty() ? std::nullopt : std::optional(bodies.front());
}

Bytes Payloads::need(PayloadType type) const {
    const std::optional<Bytes> body = find(type);
    if (!body) throw Malformed();
    return *body;
}

const Notify* Payloads::find(NotifyType type) const {
    for (const Notify& notify : notifies_) {
        if (notify.type == type) return &notify;
    }
    return nullptr;
}

const Notify* Payloads::error() const {
    for (const Notify& notify : notifies_) {
        if (notify.type < NotifyType::initial_contact) return &notify;
    }
    return nullptr;
}

PayloadWriter& PayloadWriter::add(PayloadType type, Bytes body) {
    if (bytes_.empty()) {
        first_ = type;
    } else {
        bytes_[last_] = static_cast<uint8_t>(type);
    }
    last_ = bytes_.size();
    bytes_ = join(bytes_, encode(uint16_t{0}, static_cast<uint16_t>(payload_header_size + body.size())), body);
    return *this;
}

PayloadWriter& PayloadWriter::notify(NotifyType type, Bytes data, Protocol protocol, Bytes spi) {
    return add(PayloadType::notify, join(encode(protocol, static_cast<uint8_t>(spi.size()), type), spi, data));
}

Buffer PayloadWriter::message(Header header) const {
    header.first = first_;
    header.length = header_size + bytes_.size();
    return join(encode(header), bytes_);
}

Buffer unprotected_answer(Header request, NotifyType type, Bytes data) {
    request.version = Header::version_2;
    request.flags = Header::response_flag | (request.from_initiator() ? 0 : Header::initiator_flag);
    return PayloadWriter().notify(type, data).message(request);
}

}  // namespace egw::ike
