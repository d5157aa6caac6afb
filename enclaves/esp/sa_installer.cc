#include "esp/sa_installer.hh"

namespace egw::esp {

std::optional<uint64_t> SaInstaller::install(Bytes content) {
    Reader reader(content);
    const auto [delivery, keep_list] = reader.get<SaUpdate>();
    SaUpdateTrailer trailer = reader.done() ? SaUpdateTrailer() : decode<SaUpdateTrailer>(reader.rest());

    SaDatabase::Update update;
    if (keep_list && (!keep_list->policy || keep_list->policy != policy_)) {
        update.removals = sas_not_among(keep_list->children, database_);
        if (trailer.policy) update.policy = std::make_unique<PolicyDatabase>(std::move(*trailer.policy));
    }
    if (delivery) {
        if (trailer.extension && make_extension_ == nullptr) throw Malformed();
        const auto extension = trailer.extension ? make_extension_(*trailer.extension) : nullptr;
        update.additions = make_sas(*delivery, cipher_);
        for (const SaDatabase::Owner& sa : update.additions) {
            sa->tunnel = trailer.tunnel;
            sa->interface_id = trailer.interface_id;
            sa->extension = extension;
        }
    }
    if (!update.removals.empty() || !update.additions.empty() || update.policy) apply_(std::move(update));
    if (!keep_list || !keep_list->policy) return std::nullopt;
    policy_ = keep_list->policy;
    return keep_list->serial;
}

}  // namespace egw::esp
