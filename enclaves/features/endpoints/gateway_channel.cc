#include "features/endpoints/gateway_channel.hh"

namespace egw::esp::endpoints {

// Trust rule 10. Unless its gateway has already shown this policy, the host may be keeping an old gateway going.
void GatewayChannel::on_provisioned(const channel::VerifiedManifest& manifest) {
    if (provisioning_.gateway_serial < manifest.serial ||
        !manifest.allows(Role::ike, gateway_.certificate().measurement) ||
        !manifest.scope.admits(gateway_.certificate().scope)) {
        gateway_.records() = {};
        provisioning_.gateway_serial = 0;
        installer_.install(encode(SaUpdate{{}, SaKeepList{}}));
    }
    gateway_.pin(manifest);
    gateway_.require_scope(manifest.scope);
}

Buffer GatewayChannel::process_channel_message(Bytes message) {
    require(provisioning_.provisioned(), Status::no_policy);
    if (message_type(message) == MessageType::hello) return gateway_.answer(message);
    if (message_type(message) == MessageType::proof) {
        gateway_.check_proof(message);
        provisioning_.gateway_serial = 0;
    } else if (const std::optional<SecretBytes> content = gateway_.decrypt(message)) {
        try {
            provisioning_.gateway_serial =
                installer_.install(*content, true).serial.value_or(provisioning_.gateway_serial);
        } catch (...) {  // no later record may pass one that failed
            gateway_.records() = {};
            throw;
        }
    }
    return gateway_.records().encrypt(MessageType::reply, encode(gateway_.last_received()));
}

}  // namespace egw::esp::endpoints
