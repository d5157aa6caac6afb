#include "ike/nat_detection.hh"

#include "common/crypto.hh"

namespace egw::ike {
namespace {

Buffer nat_hash(const Header& header, const Address& address, uint16_t port) {
    require(address.valid(), Status::bad_argument);
    const Buffer bits = encode(address);
    return crypto::hash("SHA1", join(encode(header.initiator_spi, header.responder_spi),
                                     Bytes(bits).first(address.bits() / 8), encode(port)));
}

}  // namespace

// To force UDP, the source's hash is of a port that no datagram has.
void add_nat_detection(PayloadWriter& writer, const Header& header, const Call& call) {
    const Path& path = call.path;
    writer.notify(NotifyType::nat_detection_source,
                  nat_hash(header, path.local, call.force_udp ? 0 : path.local_port));
    writer.notify(NotifyType::nat_detection_destination, nat_hash(header, path.remote, path.remote_port));
}

bool detect_nat(const Call& call, const Header& header, const Payloads& payloads, Reply& reply) {
    const auto changed = [&](NotifyType type, const Address& address, uint16_t port) {
        const Buffer expected = nat_hash(header, address, port);
        for (const Notify& notify : payloads.notifies()) {
            if (notify.type == type && same(notify.data, expected)) return false;
        }
        return payloads.find(type) != nullptr;
    };
    const bool detecting = payloads.find(NotifyType::nat_detection_source) != nullptr;
    reply.local_nat = changed(NotifyType::nat_detection_destination, call.path.local, call.path.local_port);
    reply.remote_nat = changed(NotifyType::nat_detection_source, call.path.remote, call.path.remote_port);
    reply.forced_udp = call.force_udp && detecting;
    return detecting;
}

}  // namespace egw::ike
