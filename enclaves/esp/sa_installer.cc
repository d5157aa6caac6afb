#include "esp/sa_installer.hh"

namespace egw::esp {

SaInstaller::Result SaInstaller::install(Bytes content, bool conceals_headers) {
    Reader reader(content);
    const auto [delivery, keep_list] = reader.get<SaUpdate>();
    SaUpdateTrailer trailer = reader.done() ? SaUpdateTrailer() : decode<SaUpdateTrailer>(reader.rest());

    SaDatabase::Update update;
    if (keep_list && (!keep_list->policy || keep_list->policy != policy_)) {
        update.removals = sas_not_among(keep_list->children, database_);
        if (trailer.policy) update.policy = std::make_unique<PolicyDatabase>(std::move(*trailer.policy));
    } else if (keep_list) {
        for (const auto& [id, sa] : database_.all()) {
            if (sa->expires < keep_list->issued) update.removals.push_back(id);
        }
    }
    if (delivery) {
        if (trailer.extension && make_extension_ == nullptr) throw Malformed();
        const auto extension = trailer.extension ? make_extension_(*trailer.extension) : nullptr;
        update.additions = make_sas(*delivery, cipher_, conceals_headers);
        for (const SaDatabase::Owner& sa : update.additions) {
            sa->tunnel = trailer.tunnel;
            sa->interface_id = trailer.interface_id;
            sa->extension = extension;
            sa->expires = trailer.expires;
        }
    }
    if (!update.removals.empty() || !update.additions.empty() || update.policy) apply_(std::move(update));
    if (!keep_list || !keep_list->policy) return {std::nullopt, trailer.nonce};
    policy_ = keep_list->policy;
    serial_ = keep_list->serial;
    return {serial_, trailer.nonce};
}

// The inbound SAs come first, in the order of their SPIs.
EspStatus SaInstaller::status(const Digest& nonce) const {
    EspStatus status{nonce, serial_, {}};
    for (const auto& [id, sa] : database_.all()) {
        if (sa->inbound()) {
            status.sas.push_back({sa->child, false, static_cast<uint8_t>(sa->extension ? sa->extension->type : 0)});
        } else if (InstalledSa* pair = find_installed(status.sas, sa->child)) {
            pair->sending = !sa->standby;
        }
    }
    return status;
}

}  // namespace egw::esp
