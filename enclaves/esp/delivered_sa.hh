// What the Orders that come over the attested channel do to the SAs.
#pragma once

#include "esp/sa_database.hh"

namespace egw::esp {

std::vector<SaDatabase::Owner> make_sas(const Delivery& delivery, const CipherEngine& cipher);

std::vector<SaId> sas_not_among(std::vector<uint32_t> children, const SaDatabase& database);

}  // namespace egw::esp
