// Replaces compound elements by their parts, and variables by their values.
#pragma once

#include "language/syntax.hh"
#include "language/variables.hh"

namespace miniclick {

// `overrides` take the place of the file's own definitions. Throws LanguageError.
FlatGraph expand(const Body& file, const Variables& overrides);

}  // namespace miniclick
