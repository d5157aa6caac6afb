// Reads the statements of the Click language, click(5).
#pragma once

#include "language/syntax.hh"

namespace miniclick {

// Loads the packages that the text requires, on the way. Throws LanguageError at the first fault.
std::unique_ptr<Body> parse(std::string_view text);

}  // namespace miniclick
