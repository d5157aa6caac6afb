// An SA whose keys the host knows, as ManualSA and add_sa describe it.
#pragma once

#include <cstring>

#include "features/manual_keys/messages.hh"

namespace egw::host {

struct ManualSa {
    SaParameters parameters;
    SaKeys keys{};
    Selectors local;
    Selectors remote;

    ManualSaRequest request() const {
        return {parameters,
                keys,
                local.data(),
                remote.data(),
                static_cast<uint32_t>(local.size()),
                static_cast<uint32_t>(remote.size())};
    }

    // None of the parts has padding, so their bytes can be compared.
    bool operator==(const ManualSa& other) const {
        const auto same = [](const Selectors& one, const Selectors& another) {
            return one.size() == another.size() &&
                   memcmp(one.data(), another.data(), one.size() * sizeof(Selector)) == 0;
        };
        return memcmp(&parameters, &other.parameters, sizeof parameters) == 0 &&
               memcmp(&keys, &other.keys, sizeof keys) == 0 && same(local, other.local) &&
               same(remote, other.remote);
    }
};

}  // namespace egw::host
