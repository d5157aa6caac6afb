// What a rule can make of an area before it tests that: Suricata's transforms, and `base64_decode`.
#pragma once

#include "function/inspection/text.hh"

namespace egw::function {

// Signed rule sets have these numbers.
enum class Transform : uint8_t {
    each_line,  // the matcher tries one header after another
    base64_decode,
    dot_prefix,
    to_lowercase,
    header_lowercase,
    strip_whitespace,
    compress_whitespace,
    url_decode,
    count
};

std::string transformed(Transform transform, Text text);

}  // namespace egw::function
