// What a SaUpdate from the attested channel does to the SAs.
#pragma once

#include "esp/sa_database.hh"

namespace egw::esp {

std::vector<SaDatabase::Owner> make_sas(const SaDelivery& delivery, const CipherEngine& cipher,
                                        bool conceals_headers = false);

std::vector<SaId> sas_not_among(std::vector<uint32_t> children, const SaDatabase& database);

}  // namespace egw::esp
