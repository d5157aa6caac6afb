// What `-h` prints when the driver has stopped.
#pragma once

#include "driver/driver.hh"

namespace miniclick {

// False if any of them could not be read.
bool print_handlers(Driver& driver, const std::vector<std::string>& requests);

}  // namespace miniclick
