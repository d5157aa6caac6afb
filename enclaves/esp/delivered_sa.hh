// Makes the two SAs of a Child SA that has come over the attested channel.
#pragma once

#include "esp/sa_database.hh"

namespace egw::esp {

std::vector<SaDatabase::Owner> make_pair_of_sas(const Delivery& delivery, const CipherEngine& cipher);

}  // namespace egw::esp
