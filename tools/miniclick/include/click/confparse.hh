// Taking a configuration string apart, by the rules of click(5).
#pragma once

#include <click/string.hh>
#include <string_view>

// Appends the comma-separated arguments, without their comments and outer spaces.
void cp_argvec(std::string_view text, Vector<String>& arguments);

// Removes quotes and comments, and carries out backslash substitutions.
String cp_unquote(std::string_view text);
