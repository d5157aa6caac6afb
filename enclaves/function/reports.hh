// What the host and the tenant may ask a function. Once it has a secret, its alerts and counters go only to the
// tenant (trust rule 8).
#pragma once

#include "function/instance.hh"

namespace egw::function {

Buffer answer(Instance& instance, const Query& query);

}  // namespace egw::function
