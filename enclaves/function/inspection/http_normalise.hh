// The parts of an HTTP head, in the forms that rules are written for.
#pragma once

#include <optional>

#include "function/inspection/text.hh"

namespace egw::function {

std::string without_percent_signs(Text text);
std::string with_spaces_for_plus_signs(Text text);

// The first such line's value, with any lines that continue it. `name` is in lower case.
std::optional<Text> find_field(Text headers, Text name);

// With spaces for its plus signs, and its percent signs undone twice.
std::string normal_query(Text query);

// With its percent signs undone twice, and its path simplified.
std::string normal_uri(Text uri);

// With their percent signs undone, and the values of cookies taken out and put in `cookies`.
std::string normal_headers(Text headers, std::string& cookies);

// Takes the scheme and the authority from the front of an absolute URI, and returns the host and the port.
Text take_authority(Text& uri);

// The path and the query, with their percent signs undone once, and the path simplified.
std::string suricata_uri(Text uri);

// In lower case, with no port and no dot at its end.
std::string normal_host(Text host);

struct HttpField {
    Text name;
    std::string value;
};

// Lines with the same name make one field (RFC 9110 5.3).
std::vector<HttpField> joined_fields(Text headers);

}  // namespace egw::function
